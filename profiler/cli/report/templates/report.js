// Search, filters, sorting, and the details of one table. Users' text is set only as textContent.

const getElement = (id) => document.getElementById(id);
const cloneTemplate = (id) => getElement(id).content.firstElementChild.cloneNode(true);

const NUMERIC_KEYS = ["rank", "rows", "time"];
const pageSize = Number(getElement("tables").dataset.pageSize);
const [list, search, dialog] = ["list", "search", "details"].map(getElement);
const filters = ["dataset", "owner", "state"].map(getElement);
const collator = new Intl.Collator(undefined, { numeric: true });
const rows = [...list.tBodies[0].rows];
let visibleCount = pageSize;

// `letters` is the result of encode_sparkline in charts.py.
function createSparkline(letters) {
  const svg = cloneTemplate("sparkline");
  const getX = (index) => (letters.length > 1 ? (100 * index) / (letters.length - 1) : 100);
  const getY = (letter) => "z".charCodeAt() - letter.charCodeAt();
  let [area, line] = ["", ""];
  for (const { 0: run, index: start } of letters.matchAll(/[a-z]+/g)) {
    const points = [...run].map((letter, offset) => `${getX(start + offset)} ${getY(letter)}`);
    line += `M${points.join(" ")}h0`;
    area += `M${getX(start)} ${getY("a")} ${points.join(" ")}V${getY("a")}`;
  }
  svg.firstElementChild.setAttribute("d", area);
  svg.lastElementChild.setAttribute("d", line);
  return svg;
}

function normalizeText(text) {
  return text.normalize("NFKC").toLowerCase();
}

function updateList() {
  const terms = normalizeText(search.value).split(/\s+/).filter(Boolean);
  const activeFilters = filters.filter((filter) => filter.selectedIndex > 0);
  const matches = rows.filter(({ dataset: fields }) => {
    const text = terms.length && normalizeText(`${fields.name} ${fields.owner}`);
    return (
      terms.every((term) => text.includes(term)) &&
      activeFilters.every((filter) => fields[filter.id] === filter.value)
    );
  });
  const visibleRows = matches.slice(0, visibleCount);
  for (const row of visibleRows) {
    const cell = row.querySelector("[data-sparkline]");
    cell.replaceChildren(createSparkline(cell.dataset.sparkline));
    row.hidden = false;
  }
  list.tBodies[0].replaceChildren(...visibleRows);
  const [shown, total] = [visibleRows, matches].map(({ length }) => length.toLocaleString("en"));
  getElement("match-count").textContent = matches.length
    ? `Showing ${shown} of ${total}`
    : "No table matches.";
  getElement("show-more").hidden = visibleRows.length === matches.length;
  getElement("clear").hidden = !(terms.length || activeFilters.length);
}

function showFirstPage() {
  visibleCount = pageSize;
  updateList();
}

function setFilters(state) {
  search.value = "";
  for (const filter of filters) filter.selectedIndex = 0;
  if (state) getElement("state").value = state;
  showFirstPage();
}

function sortRows(button) {
  const [key, header] = [button.dataset.sort, button.parentElement];
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const cell of header.parentElement.cells) cell.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const compare = NUMERIC_KEYS.includes(key) ? (a, b) => a - b : collator.compare;
  rows.sort((a, b) => sign * compare(a.dataset[key], b.dataset[key]));
  showFirstPage();
}

// Each of `columns` is a ColumnView of tables.py.
function createColumnTable(columns) {
  const fragment = getElement("column-table").content.cloneNode(true);
  const createSpan = (className, textContent) =>
    Object.assign(document.createElement("span"), { className, textContent });
  for (const column of columns) {
    const [name, type, isAnomalous, nulls, nullLine, distinct, distinctLine, meanLine] = column;
    const row = fragment.querySelector("tbody").insertRow();
    const title = row.insertCell();
    title.append(createSpan("name", name), createSpan("type muted", type));
    if (isAnomalous) title.append(" ", createSpan("state anomalous", "anomalous"));
    row.insertCell().append(createSpan("level", nulls), createSparkline(nullLine));
    row.insertCell().append(createSpan("level", distinct), createSparkline(distinctLine));
    row.insertCell().append(createSparkline(meanLine));
  }
  return fragment;
}

function closeDetails() {
  dialog.close();
  history.replaceState(null, "", location.href.split("#")[0]);
}

function applyFragment() {
  const name = new URLSearchParams(location.hash.slice(1)).get("table");
  const row = rows.find((each) => each.dataset.name === name);
  if (!row) {
    dialog.close();
    if (name) {
      search.value = name;
      showFirstPage();
    }
    getElement(name ? "tables" : location.hash.slice(1))?.scrollIntoView();
    return;
  }
  const details = row.querySelector("template").content.cloneNode(true);
  const columns = details.querySelector("script");
  columns?.replaceWith(createColumnTable(JSON.parse(columns.textContent)));
  getElement("details-body").replaceChildren(details);
  dialog.showModal();
  dialog.scrollTop = 0;
}

for (const control of [search, ...filters]) control.addEventListener("input", showFirstPage);
for (const button of list.querySelectorAll("[data-sort]")) {
  button.addEventListener("click", () => sortRows(button));
}
for (const button of getElement("totals").querySelectorAll("button")) {
  button.addEventListener("click", () => {
    setFilters(button.dataset.state);
    getElement("tables").scrollIntoView();
    getElement("state").focus({ preventScroll: true });
  });
}
getElement("clear").addEventListener("click", () => {
  setFilters();
  search.focus();
});
getElement("show-more").addEventListener("click", () => {
  const firstNewIndex = visibleCount;
  visibleCount += 4 * pageSize;
  updateList();
  list.tBodies[0].rows[firstNewIndex].querySelector("a").focus();
});
dialog.addEventListener("click", ({ target }) => {
  if (target === dialog || target.id === "close") closeDetails();
});
dialog.addEventListener("cancel", closeDetails);
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search && !dialog.open) {
    event.preventDefault();
    search.focus();
  }
});
addEventListener("hashchange", applyFragment);

updateList();
applyFragment();
