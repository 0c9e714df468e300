// Draws each figure from its table, and again whenever one of its menus changes.
const { tables, figures } = JSON.parse(document.getElementById("figures").textContent);
const narrow = matchMedia("screen and (max-width: 700px)");
const COLUMN_NAMES = { low: "Lower end", high: "Upper end", end: "Up to", percent: "% of all" };
// Vega keeps panels in objects by their names, where this one would set the prototype.
delete Object.prototype.__proto__;

function valueAt(column, index) {
  const value = column.values[index];
  return column.levels ? (column.levels[value] ?? null) : value;
}

// Refills a menu with what the earlier menus leave, and keeps the reader's choice if it is there.
function choose(menu, options) {
  if (!options.includes(menu.choice)) menu.choice = options.at(-1);
  menu.options = options;
  menu.select.replaceChildren(...options.map((option) => new Option(String(option))));
  menu.select.selectedIndex = options.indexOf(menu.choice);
  return menu.choice;
}

// The specification of what the menus have chosen, with its rows.
function chosenView({ table, where, spec, menus }) {
  const { length, columns } = tables[table];
  let kept = Array.from({ length }, (_, index) => index);
  for (const [name, values] of Object.entries(where)) {
    kept = kept.filter((index) => values.includes(valueAt(columns[name], index)));
  }
  const titles = new Map();
  for (const menu of menus) {
    const column = columns[menu.column];
    const choice = choose(menu, [...new Set(kept.map((index) => valueAt(column, index)))]);
    kept = kept.filter((index) => valueAt(column, index) === choice);
    titles.set(`{chosen:${menu.column}}`, String(choice));
  }
  // Vega takes a title such as `constructor` or `if` for code, unless it ends in a space.
  const filled = (title) => title.replace(/\{chosen:\w+\}/g, (slot) => titles.get(slot) ?? slot);
  const retitle = (key, value) =>
    key === "title" && typeof value === "string" ? `${filled(value)} ` : value;
  const row = (index) => Object.entries(columns).map(([name, c]) => [name, valueAt(c, index)]);
  const rows = kept.map((index) => Object.fromEntries(row(index)));
  return { ...JSON.parse(JSON.stringify(spec), retitle), datasets: { rows } };
}

// On a phone the panels go under one another.
function fitToPhone(spec) {
  const panel = spec.spec ?? spec;
  if (spec.columns) spec.columns = 1;
  panel.width = Math.min(panel.width, 240);
  spec.config.legend.columns = 2;
  spec.config.axisY.labelLimit = 110;
}

function encodings(node) {
  return [node.encoding ?? {}, ...(node.layer ?? (node.spec ? [node.spec] : [])).flatMap(encodings)];
}

// A tooltip names each value as its axis does.
function tooltipOptions(spec) {
  const names = {};
  for (const channel of encodings(spec).flatMap(({ x, y }) => [x, y])) {
    if (channel?.axis?.title) names[channel.field] = channel.axis.title.trim();
  }
  const inWords = (column) => column[0].toUpperCase() + column.slice(1).replaceAll("_", " ");
  const formatTooltip = (values, escape) => {
    const rows = Object.entries(values).filter(([, value]) => value !== "null");
    const cells = rows.map(([column, value]) => {
      const name = COLUMN_NAMES[column] ?? names[column] ?? inWords(column);
      return `<tr><td class="key">${escape(name)}</td><td class="value">${escape(value)}</td></tr>`;
    });
    return `<table>${cells.join("")}</table>`;
  };
  return { formatTooltip };
}

const legendEntries = (chart) =>
  chart.querySelectorAll(".role-legend-label text, .role-legend-symbol path");

// Fades the marks that are not picked. They then ignore the pointer, so it finds those that are.
function showPick({ spec, picked }, chart) {
  const column = encodings(spec).find(({ color }) => color?.field)?.color.field;
  const entries = [...legendEntries(chart)];
  const isPicking = entries.some((entry) => picked.has(entry.__data__.datum.value));
  const isFaded = (label) => isPicking && label !== undefined && !picked.has(label);
  for (const mark of chart.querySelectorAll(".role-mark > *")) {
    const { datum, opacity = 1 } = mark.__data__;
    const faded = isFaded(datum?.[column]);
    mark.style.opacity = faded ? opacity / 12 : "";
    mark.style.pointerEvents = faded ? "none" : "";
  }
  for (const entry of entries) {
    const label = entry.__data__.datum.value;
    entry.style.opacity = isFaded(label) ? 0.35 : "";
    if (entry.role) entry.ariaPressed = picked.has(label);
  }
}

function makeLegendPick(figure, chart) {
  for (const entry of legendEntries(chart)) {
    const pick = ({ shiftKey }) => {
      const label = entry.__data__.datum.value;
      const wasPicked = figure.picked.delete(label);
      if (!shiftKey && !wasPicked) figure.picked.clear();
      if (!wasPicked) figure.picked.add(label);
      showPick(figure, chart);
    };
    Object.assign(entry.style, { pointerEvents: "all", cursor: "pointer" });
    entry.addEventListener("click", pick);
    if (entry.tagName !== "text") continue;
    entry.role = "button";
    entry.tabIndex = 0;
    for (let hidden; (hidden = entry.closest("[aria-hidden]")); ) hidden.ariaHidden = null;
    entry.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      pick(event);
    });
  }
  // The margin around an entry lies on top of it, and would take the click.
  for (const cover of chart.querySelectorAll(".role-legend :is(.foreground, .background)")) {
    cover.style.pointerEvents = "none";
  }
}

function embed(chart, spec) {
  return vegaEmbed(chart, spec, { renderer: "svg", actions: false, tooltip: tooltipOptions(spec) });
}

async function draw(figure) {
  const { element } = figure;
  const chart = element.querySelector(".chart");
  const spec = chosenView(figure);
  if (narrow.matches) fitToPhone(spec);
  figure.embedded?.finalize();
  figure.embedded = await embed(chart, spec);
  // It shrinks to fit only while it can be read, and then scrolls.
  const svg = chart.querySelector("svg");
  svg.style.minWidth = `${0.6 * svg.getAttribute("width")}px`;
  makeLegendPick(figure, chart);
  showPick(figure, chart);
  element.querySelector(".selectors small").hidden = legendEntries(chart).length <= 2;
  element.dataset.drawn = "true";
}

// A saved figure has its full size, and says in its title and its file name what it shows.
async function save(figure, format) {
  const { name, title, menus } = figure;
  const subtitle = menus.map(({ label, choice }) => `${label}: ${choice}`).join(" · ");
  const chart = document.createElement("div");
  const embedded = await embed(chart, { ...chosenView(figure), title: { text: title, subtitle } });
  showPick(figure, chart);
  const text = new XMLSerializer().serializeToString(chart.querySelector("svg"));
  embedded.finalize();
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "image/svg+xml" }));
  if (format === "png") link.href = await rasterised(link.href);
  const words = [name, ...menus.map(({ choice }) => choice)].join("-");
  link.download = `${words.replace(/[^\p{L}\p{N}_-]+/gu, "_").slice(0, 150)}.${format}`;
  link.click();
}

async function rasterised(url, scale = 3) {
  const image = Object.assign(new Image(), { src: url });
  await image.decode();
  const size = { width: scale * image.width, height: scale * image.height };
  const canvas = Object.assign(document.createElement("canvas"), size);
  canvas.getContext("2d").drawImage(image, 0, 0, size.width, size.height);
  return canvas.toDataURL("image/png");
}

// One drawing at a time: the page stays responsive, and a slow one never overwrites a later one.
let queue = Promise.resolve();
function enqueue(figure) {
  figure.element.dataset.drawn = "false";
  queue = queue
    .then(() => new Promise((resume) => setTimeout(resume)))
    .then(() => draw(figure))
    .catch((error) => {
      const chart = figure.element.querySelector(".chart");
      chart.textContent = `This figure could not be drawn: ${error}`;
      console.error(error);
    });
}

function addControls(figure) {
  const controls = figure.element.querySelector(".selectors");
  figure.menus = figure.selectors.map((selector) => {
    const select = Object.assign(document.createElement("select"), { name: selector.column });
    const menu = { ...selector, choice: selector.default, select };
    select.addEventListener("change", () => {
      menu.choice = menu.options[select.selectedIndex];
      enqueue(figure);
    });
    controls.appendChild(document.createElement("label")).append(`${selector.label} `, select);
    return menu;
  });
  const hint = controls.appendChild(document.createElement("small"));
  hint.textContent = "Click the legend to pick out one; shift-click for several.";
  hint.hidden = true;
  for (const format of ["svg", "png"]) {
    const button = document.createElement("button");
    button.textContent = `Save ${format.toUpperCase()}`;
    button.addEventListener("click", () => save(figure, format));
    figure.element.querySelector(".save").append(button);
  }
}

for (const figure of figures) {
  figure.element = document.getElementById(`figure-${figure.name}`);
  figure.picked = new Set();
  addControls(figure);
  enqueue(figure);
}
narrow.addEventListener("change", () => figures.forEach(enqueue));
