// Draws each figure from its table, and again whenever one of its menus changes.
const { tables, figures } = JSON.parse(document.getElementById("figures").textContent);
// In pixels: what a chart is designed for, what A4 leaves, and where a phone's layout begins.
const [DESK, PAPER, PHONE] = [1020, 695, 600];
// What an axis takes beside a panel, the least that a column of panels needs, and a finger's reach.
const [AXIS, COLUMN, FINGER] = [65, 330, 30];
const COLUMN_NAMES = { low: "Lower end", high: "Upper end", end: "Up to" };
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
  const lines = (title) => title.match(/.{1,46} |.{46}/gsu) ?? title;
  const retitle = (key, value) =>
    key === "title" && typeof value === "string" ? lines(`${filled(value)} `) : value;
  const row = (index) => Object.entries(columns).map(([name, c]) => [name, valueAt(c, index)]);
  const rows = kept.map((index) => Object.fromEntries(row(index)));
  return { ...JSON.parse(JSON.stringify(spec), retitle), datasets: { rows } };
}

const partsOf = (node) => node.layer ?? node.hconcat ?? node.vconcat ?? (node.spec ? [node.spec] : []);
const encodings = (node) => [node.encoding ?? {}, ...partsOf(node).flatMap(encodings)];
const panelsOf = (spec) => spec.hconcat ?? spec.vconcat ?? [spec.spec ?? spec];

// Lays a chart out for less room than a desk's, so that its text keeps its size.
function rearrange(spec, room) {
  if (spec.columns) spec.columns = Math.min(spec.columns, Math.floor(room / COLUMN) || 1);
  if (spec.hconcat && room < PHONE) [spec.vconcat, spec.hconcat] = [spec.hconcat];
  const channels = encodings(spec).flatMap(Object.values);
  for (const { legend } of channels.filter((channel) => channel.legend?.columns)) {
    legend.columns = Math.floor((legend.columns * (room - AXIS)) / (DESK - AXIS)) || 1;
  }
  const hasLabelsAbove = room < PHONE && channels.some(({ axis }) => axis?.style === "rows");
  if (hasLabelsAbove) {
    const above = { labelAlign: "left", labelBaseline: "bottom", labelPadding: 0, labelOffset: -8 };
    Object.assign(spec.config.style.rows, above);
    panelsOf(spec)[0].height *= 1.5;
  }
  narrowPanels(spec, () => room / panelsAcross(spec) - (hasLabelsAbove ? 20 : AXIS));
}

function panelsAcross({ facet, columns, hconcat, datasets }) {
  const field = facet?.column?.field ?? facet?.field;
  const count = new Set(datasets.rows.map((row) => row[field])).size;
  return hconcat?.length ?? Math.min(columns ?? count, count);
}

function narrowPanels(spec, widthOf) {
  for (const panel of panelsOf(spec)) {
    const width = Math.max(Math.floor(widthOf(panel)), spec.usermeta?.least_width ?? 90);
    panel.width = Math.min(panel.width, width);
  }
}

const tooltip = document.getElementById("vg-tooltip-element");
const hideTooltip = () => tooltip.classList.remove("visible");

function showTooltip(rows, { clientX, clientY }) {
  const table = document.createElement("table");
  for (const cells of rows) {
    const row = table.insertRow();
    for (const textContent of cells) Object.assign(row.insertCell(), { textContent });
    if (cells.length > 1) row.firstChild.className = "key";
  }
  tooltip.replaceChildren(table);
  tooltip.classList.add("visible");
  const { clientWidth, clientHeight } = document.documentElement;
  const beside = (at, size, end) => Math.max(0, at + 14 + size < end ? at + 14 : at - 14 - size);
  tooltip.style.left = `${beside(clientX, tooltip.offsetWidth, clientWidth)}px`;
  tooltip.style.top = `${beside(clientY, tooltip.offsetHeight, clientHeight)}px`;
}

// A mark's values, each named as its axis names it.
function showValues(spec, values, event) {
  const names = {};
  for (const channel of encodings(spec).flatMap(({ x, y }) => [x, y])) {
    if (channel?.axis?.title) names[channel.field] = [channel.axis.title].flat().join("").trim();
  }
  const inWords = (column) => column[0].toUpperCase() + column.slice(1).replaceAll("_", " ");
  const name = (column) => COLUMN_NAMES[column] ?? (names[column] || inWords(column));
  const known = Object.entries(values).filter(([, value]) => value !== "null");
  showTooltip(known.map(([column, value]) => [name(column), value]), event);
}

// A finger cannot hover, nor hit a point. So a tap shows the nearest mark's values, or a title.
function showTapped(event) {
  const { target, clientX: x, clientY: y } = event;
  const title = target.closest("[title]")?.title;
  if (title) return showTooltip(title.split("\n").map((line) => [line]), event);
  const figure = figures.find(({ element }) => element.querySelector(".chart").contains(target));
  if (!figure || target.closest(".role-legend")) return;
  let [nearest, least] = [null, Infinity];
  for (const mark of figure.element.querySelectorAll(".role-mark > *")) {
    if (!mark.__data__.tooltip || mark.style.pointerEvents === "none") continue;
    const { left, right, top, bottom } = mark.getBoundingClientRect();
    const gap = Math.hypot(Math.max(left - x, 0, x - right), Math.max(top - y, 0, y - bottom));
    const distance = gap + Math.hypot((left + right) / 2 - x, (top + bottom) / 2 - y) / 100;
    if (gap < FINGER && distance <= least) [nearest, least] = [mark, distance];
  }
  if (nearest) showValues(figure.shown, nearest.__data__.tooltip, event);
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

// Draws off the page, so that a figure is never blank while it is drawn again.
async function embed(spec) {
  const chart = document.createElement("div");
  const tooltip = (_, event, __, values) => (values ? showValues(spec, values, event) : hideTooltip());
  const { finalize } = await vegaEmbed(chart, spec, { renderer: "svg", actions: false, tooltip });
  return { chart, finalize, width: Number(chart.querySelector("svg").getAttribute("width")) };
}

// It waits for no timer, so a drawing ends before the next event, and before a print begins.
async function draw(figure, room) {
  const { element } = figure;
  const spec = chosenView(figure);
  if (room < DESK) rearrange(spec, room);
  let embedded = await embed(spec);
  if (embedded.width > 1.03 * room) {
    // Only a drawing tells how much room its labels take.
    narrowPanels(spec, ({ width }) => width - (embedded.width - room) / panelsAcross(spec));
    const [better, worse] = [embedded, await embed(spec)].sort((a, b) => a.width - b.width);
    worse.finalize();
    embedded = better;
  }
  figure.embedded?.finalize();
  Object.assign(figure, { embedded, shown: spec });
  const { chart, width } = embedded;
  // What is still too wide shrinks only while it can be read, and then scrolls.
  chart.style.minWidth = `${0.8 * width}px`;
  element.querySelector(".chart").replaceChildren(chart);
  makeLegendPick(figure, chart);
  showPick(figure, chart);
  element.querySelector(".selectors small").hidden = legendEntries(chart).length <= 2;
  element.dataset.drawn = "true";
}

// A saved figure has its full size, and says in its title and its file name what it shows.
async function save(figure, format) {
  const { name, title, menus } = figure;
  const subtitle = menus.map(({ label, choice }) => `${label}: ${choice}`).join(" · ");
  const { chart, finalize } = await embed({ ...chosenView(figure), title: { text: title, subtitle } });
  showPick(figure, chart);
  const text = new XMLSerializer().serializeToString(chart.querySelector("svg"));
  finalize();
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

const waiting = new Set();
const roomOnScreen = () => document.querySelector("h1").clientWidth;
let room = roomOnScreen();

function drawNow(figure) {
  waiting.delete(figure);
  draw(figure, room).catch((error) => {
    figure.element.querySelector(".chart").textContent = `This figure could not be drawn: ${error}`;
    console.error(error);
  });
}

// Each drawing has a task of its own, so the page stays responsive.
function enqueue(figure) {
  figure.element.dataset.drawn = "false";
  waiting.add(figure);
  setTimeout(() => waiting.has(figure) && drawNow(figure));
}

function fitToScreen() {
  const before = Math.min(room, DESK);
  room = roomOnScreen();
  if (Math.min(room, DESK) !== before) figures.forEach(enqueue);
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

let resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  if (!document.documentElement.classList.contains("paper")) resizing = setTimeout(fitToScreen, 200);
});
addEventListener("beforeprint", () => {
  clearTimeout(resizing);
  room = PAPER;
  figures.forEach(drawNow);
});
addEventListener("afterprint", () => {
  room = roomOnScreen();
  figures.forEach(enqueue);
});

let pointerType;
addEventListener("pointerdown", (event) => {
  pointerType = event.pointerType;
  if (pointerType !== "mouse") hideTooltip();
});
addEventListener("click", (event) => pointerType !== "mouse" && event.detail && showTapped(event));
