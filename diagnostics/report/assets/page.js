// Draws each figure from its table, and again whenever one of its selectors changes.
const { tables, figures } = JSON.parse(document.getElementById("figures").textContent);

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

async function draw(figure, element, menus) {
  element.dataset.drawn = "false";
  const { length, columns } = tables[figure.table];
  let kept = Array.from({ length }, (_, index) => index);
  for (const [name, values] of Object.entries(figure.where)) {
    kept = kept.filter((index) => values.includes(valueAt(columns[name], index)));
  }
  const titles = new Map();
  for (const menu of menus) {
    const column = columns[menu.column];
    const choice = choose(menu, [...new Set(kept.map((index) => valueAt(column, index)))]);
    kept = kept.filter((index) => valueAt(column, index) === choice);
    titles.set(`{chosen:${menu.column}}`, String(choice));
  }
  const retitle = (key, value) => (key === "title" && titles.get(value)) || value;
  const spec = JSON.parse(JSON.stringify(figure.spec), retitle);
  const row = (index) => Object.entries(columns).map(([name, c]) => [name, valueAt(c, index)]);
  spec.datasets = { rows: kept.map((index) => Object.fromEntries(row(index))) };

  figure.embedded?.finalize();
  figure.embedded = await vegaEmbed(element.querySelector(".chart"), spec, {
    renderer: "svg",
    downloadFileName: figure.name,
    actions: { export: true, source: false, compiled: false, editor: false },
  });
  element.dataset.drawn = "true";
}

// One drawing at a time: the page stays responsive, and a slow one never overwrites a later one.
let queue = Promise.resolve();
function enqueue(figure, element, menus) {
  queue = queue
    .then(() => new Promise((resume) => setTimeout(resume)))
    .then(() => draw(figure, element, menus))
    .catch((error) => {
      element.querySelector(".chart").textContent = `This figure could not be drawn: ${error}`;
      console.error(error);
    });
}

for (const figure of figures) {
  const element = document.getElementById(`figure-${figure.name}`);
  const menus = figure.selectors.map((selector) => {
    const select = document.createElement("select");
    const label = document.createElement("label");
    const menu = { column: selector.column, choice: selector.default, select };
    select.name = selector.column;
    select.addEventListener("change", () => {
      menu.choice = menu.options[select.selectedIndex];
      element.dataset.drawn = "false";
      enqueue(figure, element, menus);
    });
    label.append(`${selector.label} `, select);
    element.querySelector(".selectors").append(label);
    return menu;
  });
  if (JSON.stringify(figure.spec).includes('"bind":"legend"')) {
    const hint = document.createElement("small");
    hint.textContent = "Click the legend to pick out a line; shift-click for several.";
    element.querySelector(".selectors").append(hint);
  }
  enqueue(figure, element, menus);
}
