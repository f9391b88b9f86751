/* global element, chartCard, flameCard, tableCard */

/**
 * @typedef {{label: string, severe: boolean, title: string, sentences: string[],
 *   evidence: string[]}} Finding
 * @typedef {{headline: string, scope: string[], findings: Finding[], caveats: string[],
 *   charts: Chart[], charts_note: string | null, flame: Flame, tables: Grid[]}} Page
 */

/** @param {Finding} finding */
function findingCard({ label, severe, title, sentences, evidence }) {
  const lines = evidence.map((line) => element(line.startsWith("→") ? "b" : "span", {}, `${line}\n`));
  return element("div", { class: `card finding${severe ? " severe" : ""}` },
    element("h3", {}, element("span", { class: "label" }, label), title),
    ...sentences.map((sentence) => element("p", {}, sentence)),
    lines.length > 0 ? element("pre", {}, ...lines) : "");
}

/** Follows the system's theme until it is pressed. */
function themeButton() {
  const button = element("button", { id: "theme" });
  const apply = (/** @type {boolean} */ dark) => {
    document.documentElement.classList.toggle("dark", dark);
    button.textContent = dark ? "Light" : "Dark";
    button.onclick = () => apply(!dark);
  };
  const system = matchMedia("(prefers-color-scheme: dark)");
  system.onchange = () => apply(system.matches);
  apply(system.matches);
  return button;
}

/** @param {Page} page */
function showPage({ headline, scope, findings, caveats, charts, charts_note, flame, tables }) {
  const section = (/** @type {string} */ title, /** @type {(Node | string)[]} */ ...content) =>
    document.body.append(element("section", {}, element("h2", {}, title), ...content));
  document.title = `memtide: ${headline}`;
  document.body.append(
    element("div", { class: "bar soft" }, "memtide report", themeButton()),
    element("h1", {}, headline),
    ...scope.map((line) => element("p", { class: "soft" }, line)),
    ...findings.map(findingCard));
  if (caveats.length > 0) {
    section("Notices", element("div", { class: "card" }, ...caveats.map((text) => element("p", {}, text))));
  }
  if (charts.length > 0) {
    section("Memory over time", charts_note ? element("p", { class: "soft" }, charts_note) : "",
      element("div", { class: "charts" }, ...charts.map(chartCard)));
  }
  if (flame.stacks.length > 0) section(`${flame.title}, by stack`, flameCard(flame));
  tables.forEach((grid) => section(grid.title, tableCard(grid)));
}

showPage(JSON.parse(/** @type {HTMLElement} */ (document.getElementById("data")).innerHTML));
