// Unfolds what a link leads to, and fits tables to a narrow screen and to paper.
let followed;
function unfold(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  for (const details of document.querySelectorAll("details")) {
    const isItsOwn = details.parentElement === target && details.matches(".section");
    if (isItsOwn || details.contains(target)) details.open = true;
  }
  target.scrollIntoView();
  followed = target;
}
// Figures that are drawn later push the target down. It is followed until the reader takes over.
new ResizeObserver(() => followed?.scrollIntoView()).observe(document.body);
for (const type of ["wheel", "pointerdown", "keydown", "beforeprint"]) {
  addEventListener(type, () => (followed = null), { passive: true });
}
// A click on the address's own link changes no hash.
for (const link of document.querySelectorAll("a[href^='#']")) {
  link.addEventListener("click", () => unfold(link.hash));
}
addEventListener("hashchange", () => unfold(location.hash));
unfold(location.hash);

// How many of the first columns it takes to tell the rows apart.
function namingColumns({ rows: [header, ...rows] }) {
  const names = (count) => rows.map((row) => texts(row, 0, count).join("\n"));
  let count = 1;
  while (header.cells[count]?.matches(".words") && new Set(names(count)).size < rows.length) count++;
  return count;
}
const texts = (row, start, end) => [...row.cells].slice(start, end).map((cell) => cell.textContent);

// Only the first column is pinned, so it takes over the names that scroll out of sight.
const tables = [...document.querySelectorAll(".scroll table")];
for (const table of tables) {
  const count = namingColumns(table);
  if (count === 1) continue;
  for (const row of table.tBodies[0].rows) row.cells[0].dataset.names = texts(row, 1, count).join(" · ");
}

for (const box of document.querySelectorAll(".scroll")) {
  const hint = Object.assign(document.createElement("p"), { className: "more", hidden: true });
  hint.textContent = "Scroll sideways for more →";
  box.before(hint);
  const showOverflow = () => {
    const hidden = box.scrollWidth - box.clientWidth;
    hint.hidden = hidden <= 1;
    box.classList.toggle("scrolled", box.scrollLeft > 0);
    box.classList.toggle("continues", hidden - box.scrollLeft > 1);
  };
  const observer = new ResizeObserver(() => requestAnimationFrame(showOverflow));
  for (const element of [box, box.firstElementChild]) observer.observe(element);
  box.addEventListener("scroll", showOverflow);
}

// What A4 leaves between its margins, less a reserve, and the zoom at which small print has 7 pt.
const [PAPER, LEAST_ZOOM] = [680, 0.78];

// The columns in groups that each fit on paper, and each begin with the rows' names.
function columnGroups(table) {
  const widths = [...table.rows[0].cells].map((cell) => cell.offsetWidth);
  const widthOf = (columns) => columns.reduce((sum, column) => sum + widths[column], 0);
  const [most, columns] = [PAPER / LEAST_ZOOM, [...widths.keys()]];
  const names = columns.slice(0, namingColumns(table));
  while (names.length > 1 && widthOf(names) > most / 2) names.pop();
  const groups = [[...names]];
  for (const column of columns.slice(names.length)) {
    const isFull = widthOf([...groups.at(-1), column]) > most;
    if (isFull && groups.at(-1).length > names.length) groups.push([...names]);
    groups.at(-1).push(column);
  }
  return groups.map((kept) => ({ kept, zoom: Math.min(1, PAPER / widthOf(kept)) }));
}

function printedPart(table, { kept, zoom }) {
  const part = table.cloneNode(true);
  for (const row of part.rows) row.replaceChildren(...kept.map((column) => row.cells[column]));
  part.style.zoom = zoom;
  part.className = "printed";
  return part;
}

let closed = [];
function leavePaper() {
  for (const part of document.querySelectorAll(".printed")) part.remove();
  for (const details of closed) details.open = false;
  document.documentElement.classList.remove("paper");
  closed = [];
}
addEventListener("afterprint", leavePaper);
addEventListener("beforeprint", () => {
  leavePaper();
  closed = [...document.querySelectorAll("details:not([open])")];
  for (const details of closed) details.open = true;
  document.documentElement.classList.add("paper");
  const parts = tables.map((table) => columnGroups(table).map((one) => printedPart(table, one)));
  tables.forEach((table, index) => table.before(...parts[index]));
});
