/* exported flameCard */
/* global element, formatBytes */

/**
 * @typedef {{title: string, counts_bytes: boolean, stacks: [string[], number][], blamed: string[]}} Flame
 * @typedef {{name: string, bytes: number, depth: number, parent: Branch | null,
 *   children: Map<string, Branch>}} Branch
 */

const ROW_PIXELS = 22;
/** Narrower frames appear when a frame above them is zoomed. */
const LEAST_PERCENT = 0.15;

/** @param {Flame} flame */
function growTree({ stacks }) {
  /** @type {Branch} */
  const root = { name: "all", bytes: 0, depth: 0, parent: null, children: new Map() };
  for (const [path, bytes] of stacks) {
    let parent = root;
    root.bytes += bytes;
    for (const name of path) {
      const depth = parent.depth + 1;
      const child = parent.children.get(name) || { name, bytes: 0, depth, parent, children: new Map() };
      parent.children.set(name, child);
      child.bytes += bytes;
      parent = child;
    }
  }
  return root;
}

/**
 * A name always gets the same blue or green, which leaves red for a function that is blamed.
 * @param {string} name
 */
function hueOf(name) {
  return 170 + [...name].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 61, 0);
}

/**
 * A stack counts once, however many of its frames match.
 * @param {Flame} flame
 * @param {string} wanted in lower case
 * @param {number} total
 */
function describeMatches({ stacks }, wanted, total) {
  const matches = (/** @type {string} */ name) => name.toLowerCase().includes(wanted);
  const names = new Set(stacks.flatMap(([path]) => path.filter(matches)));
  const weight = stacks.reduce((sum, [path, own]) => sum + (path.some(matches) ? own : 0), 0);
  if (names.size === 0) return "No match";
  return `${names.size} ${names.size === 1 ? "match" : "matches"}, ${((100 * weight) / total).toFixed(1)}% of all`;
}

/** @param {Flame} flame */
function flameCard(flame) {
  const HINT = "Callers are above. Click a frame to zoom in, and the top row to zoom out.";
  const root = growTree(flame);
  const canvas = element("div", { class: "flame" });
  const status = element("span", { class: "status soft" }, HINT);
  const search = element("input", { type: "search", placeholder: "Find a function", "aria-label": "Find a function" });
  const matches = element("span", { class: "matches soft", "aria-live": "polite" });
  let zoomed = root;

  /**
   * @param {Branch} branch
   * @param {number} left in percent, as is the width
   * @param {number} width
   */
  function place(branch, left, width) {
    const share = ((100 * branch.bytes) / root.bytes).toFixed(1);
    const size = flame.counts_bytes ? `${formatBytes(branch.bytes)}, ` : "";
    const description = `${size}${share}%: ${branch.name}`;
    const style = `left:${left}%;width:${width}%;top:${branch.depth * ROW_PIXELS}px;--hue:${hueOf(branch.name)}`;
    const frame = element("button", { style, title: description }, branch.name);
    const wanted = search.value.toLowerCase();
    frame.classList.toggle("blamed", flame.blamed.includes(branch.name));
    frame.classList.toggle("found", wanted !== "" && branch.name.toLowerCase().includes(wanted));
    frame.classList.toggle("above", branch.depth < zoomed.depth);
    frame.onpointerenter = frame.onfocus = () => (status.textContent = description);
    frame.onclick = () => {
      zoomed = branch;
      draw().focus({ preventScroll: true });
    };
    canvas.append(frame);
    return frame;
  }

  /**
   * Returns the depth of the deepest frame that it placed.
   * @param {Branch} branch
   * @param {number} left
   * @returns {number}
   */
  function placeChildren(branch, left) {
    let deepest = branch.depth;
    for (const child of [...branch.children.values()].sort((a, b) => b.bytes - a.bytes)) {
      const width = (100 * child.bytes) / zoomed.bytes;
      if (width < LEAST_PERCENT) break;
      place(child, left, width);
      deepest = Math.max(deepest, placeChildren(child, left));
      left += width;
    }
    return deepest;
  }

  function draw() {
    canvas.replaceChildren();
    for (let above = zoomed.parent; above; above = above.parent) place(above, 0, 100);
    const frame = place(zoomed, 0, 100);
    canvas.style.height = `${(placeChildren(zoomed, 0) + 1) * ROW_PIXELS}px`;
    return frame;
  }

  search.oninput = () => {
    matches.textContent = search.value && describeMatches(flame, search.value.toLowerCase(), root.bytes);
    draw();
  };
  canvas.onpointerleave = ({ pointerType }) => {
    if (pointerType === "mouse") status.textContent = HINT;
  };
  draw();
  return element("div", { class: "card" }, element("div", { class: "bar" }, status, matches, search), canvas);
}
