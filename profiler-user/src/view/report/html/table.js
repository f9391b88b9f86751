/* exported tableCard */
/* global element */

/**
 * @typedef {string | number | number[] | null} SortValue
 * @typedef {{cells: [string, SortValue][], details: string[]}} Row
 * @typedef {{title: string, columns: [string, boolean][], rows: Row[], omitted: number}} Grid
 */

/**
 * What is unknown counts as least, and a trend counts by how far it rose.
 * @param {SortValue} a
 * @param {SortValue} b
 */
function compareValues(a, b) {
  if (a === null || b === null) return Number(a !== null) - Number(b !== null);
  if (typeof a === "string" || typeof b === "string") return String(a).localeCompare(String(b));
  const size = (/** @type {number | number[]} */ value) =>
    Array.isArray(value) ? value[value.length - 1] - value[0] : value;
  return size(a) - size(b);
}

/**
 * @param {Grid} grid
 * @param {Row} row
 */
function tableRow({ columns }, { cells, details }) {
  return element("tr", {}, ...cells.map(([shown, value], index) => {
    const [title, words] = columns[index];
    const content = ["location", "request"].includes(title) && details.length > 0
      ? element("details", {}, element("summary", {}, shown), element("pre", {}, details.join("\n")))
      : shown;
    const kind = Array.isArray(value) ? "words trend" : words ? "words" : "";
    return element("td", { class: kind, "data-title": title }, content);
  }));
}

/** @param {Grid} grid */
function tableCard(grid) {
  const rows = grid.rows.map((row) => ({ cells: row.cells, node: tableRow(grid, row) }));
  const body = element("tbody", {}, ...rows.map(({ node }) => node));
  const heads = grid.columns.map(([title, words], column) => {
    const head = element("th", words ? { class: "words" } : {}, element("button", {}, title));
    head.onclick = () => {
      const before = head.getAttribute("aria-sort");
      const ascending = before ? before === "descending" : words;
      heads.forEach((other) => other.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", ascending ? "ascending" : "descending");
      rows.sort((a, b) => (ascending ? 1 : -1) * compareValues(a.cells[column][1], b.cells[column][1]));
      body.append(...rows.map(({ node }) => node));
    };
    return head;
  });
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...heads)), body);
  if (grid.omitted > 0) {
    const note = `${grid.omitted} more rows are left out: raise --top to see them.`;
    const cell = element("td", { class: "words soft", colspan: heads.length }, note);
    table.append(element("tfoot", {}, element("tr", {}, cell)));
  }
  return element("div", { class: "card scroll" }, table);
}
