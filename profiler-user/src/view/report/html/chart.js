/* exported chartCard */
/* global element, drawing, formatBytes */

/**
 * @typedef {{name: string, values: (number | null)[]}} Series
 * @typedef {{title: string, note: string, times: number[], offsets: number[], series: Series[],
 *   marks: [number, string][]}} Chart
 * @typedef {(value: number) => number} Scale
 */

const MARGIN = { left: 62, right: 12, top: 18, bottom: 24 };
const LINES = ["resident", "heap"];
const DAY = 86400e3;
const TICK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

/**
 * The time in the zone where the report was made, as `2026-03-01 14:30:05`.
 * @param {Chart} chart
 * @param {number} time
 */
function localTime(chart, time) {
  const offset = chart.offsets[nearest(chart.times, time)];
  return new Date(time + offset * 1e3).toISOString().slice(-24, -5).replace("T", " ");
}

/**
 * @param {number[]} times
 * @param {number} time
 */
function nearest(times, time) {
  const distance = (/** @type {number} */ index) => Math.abs(times[index] - time);
  return times.reduce((best, _, index) => (distance(index) < distance(best) ? index : best), 0);
}

/**
 * Round times, at most `count` of them, each with its label.
 * @param {Chart} chart
 * @param {number} from
 * @param {number} to
 * @param {number} count
 * @returns {[number, string][]}
 */
function timeTicks(chart, from, to, count) {
  const least = (to - from) / count;
  const fit = TICK_STEPS.map((seconds) => seconds * 1e3).find((step) => step >= least);
  const step = fit || Math.ceil(least / DAY) * DAY;
  const [start, end] = step < 60e3 ? [11, 19] : step >= DAY ? [5, 10] : [to - from > DAY ? 5 : 11, 16];
  const offset = chart.offsets[0] * 1e3;
  /** @type {[number, string][]} */
  const ticks = [];
  for (let time = Math.ceil((from + offset) / step) * step - offset; time <= to; time += step) {
    ticks.push([time, localTime(chart, time).slice(start, end)]);
  }
  return ticks;
}

/**
 * Stacked areas for the kinds of memory, and lines for the totals. A line breaks where it is unknown.
 * @param {Chart} chart
 * @param {Scale} x
 * @param {Scale} y
 */
function shapes({ times, series }, x, y) {
  let floor = times.map(() => 0);
  const at = (/** @type {number} */ bytes, /** @type {number} */ index) =>
    `${x(times[index]).toFixed(1)},${y(bytes).toFixed(1)}`;
  return series.map(({ name, values }) => {
    if (LINES.includes(name)) {
      const steps = values.map((bytes, index) => {
        const joined = index > 0 && values[index - 1] !== null;
        return bytes === null ? "" : `${joined ? "L" : "M"}${at(bytes, index)}`;
      });
      return drawing("path", { class: `curve ${name}`, d: steps.join("") });
    }
    const lower = floor.map(at).reverse();
    floor = floor.map((bytes, index) => bytes + (values[index] || 0));
    return drawing("polygon", { class: `area ${name}`, points: [...floor.map(at), ...lower].join(" ") });
  });
}

/** @param {Chart} chart */
function highest({ times, series }) {
  const areas = series.filter(({ name }) => !LINES.includes(name));
  const stacked = times.map((_, index) => areas.reduce((sum, area) => sum + (area.values[index] || 0), 0));
  return Math.max(1024, ...stacked, ...series.flatMap(({ values }) => values.map(Number)));
}

/**
 * @param {Chart} chart
 * @param {DOMRectReadOnly} box
 * @param {(index: number) => void} pointAt
 */
function plot(chart, { width, height }, pointAt) {
  const { times } = chart;
  // A kill comes just after the last sample. A leak may have opened long before the first.
  const marks = chart.marks.filter(([time]) => time >= times[0]);
  const from = times[0];
  const to = Math.max(from + 1, times[times.length - 1], ...marks.map(([time]) => time));
  const [left, right] = [MARGIN.left, Math.max(width - MARGIN.right, MARGIN.left + 1)];
  const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
  const step = 2 ** Math.ceil(Math.log2(highest(chart) / 6));
  const ceiling = Math.ceil(highest(chart) / step) * step;
  /** @type {Scale} */
  const x = (time) => left + ((time - from) / (to - from)) * (right - left);
  /** @type {Scale} */
  const y = (bytes) => bottom - (bytes / ceiling) * (bottom - top);

  const svg = drawing("svg", { role: "img", "aria-label": `Memory of ${chart.title}: ${chart.note}` });
  for (let bytes = 0; bytes <= ceiling; bytes += step) {
    svg.append(
      drawing("line", { x1: left, x2: right, y1: y(bytes), y2: y(bytes) }),
      drawing("text", { x: left - 8, y: y(bytes) + 4, "text-anchor": "end" }, formatBytes(bytes)));
  }
  for (const [time, label] of timeTicks(chart, from, to, (right - left) / 80)) {
    const anchor = x(time) > right - 24 ? "end" : "middle";
    svg.append(drawing("text", { x: x(time), y: bottom + 16, "text-anchor": anchor }, label));
  }
  svg.append(...shapes(chart, x, y));
  for (const [time, label] of marks) {
    svg.append(drawing("g", { class: "mark" },
      drawing("line", { x1: x(time), x2: x(time), y1: top - 4, y2: bottom }),
      drawing("text", { x: x(time), y: top - 7, "text-anchor": "end" }, label)));
  }

  const cursor = drawing("line", { class: "cursor", y1: top, y2: bottom });
  let chosen = times.length - 1;
  const choose = (/** @type {number} */ index) => {
    chosen = Math.max(0, Math.min(index, times.length - 1));
    cursor.setAttribute("transform", `translate(${x(times[chosen])})`);
    svg.append(cursor);
    pointAt(chosen);
  };
  svg.onpointerdown = svg.onpointermove = (event) => {
    const share = (event.clientX - svg.getBoundingClientRect().left - left) / (right - left);
    choose(nearest(times, from + share * (to - from)));
  };
  // A finger leaves as it lifts, and its values must stay to be read.
  svg.onpointerleave = ({ pointerType }) => {
    if (pointerType !== "mouse") return;
    choose(times.length - 1);
    cursor.remove();
  };
  /** @param {KeyboardEvent} event */
  const press = (event) => {
    const page = Math.ceil(times.length / 10);
    /** @type {Record<string, number>} */
    const steps = { ArrowLeft: -1, ArrowRight: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity };
    if (!(event.key in steps)) return;
    event.preventDefault();
    choose(chosen + steps[event.key]);
  };
  return { svg, press };
}

/** @param {Chart} chart */
function chartCard(chart) {
  const legend = element("div", { class: "legend", "aria-live": "polite" });
  const pointAt = (/** @type {number} */ index) => {
    const keys = [...chart.series].reverse().map(({ name, values }) => {
      const bytes = values[index];
      return element("span", { class: `key ${name}` }, `${name} ${bytes === null ? "-" : formatBytes(bytes)}`);
    });
    legend.replaceChildren(...keys, element("span", { class: "soft" }, localTime(chart, chart.times[index])));
  };
  pointAt(chart.times.length - 1);

  const frame = element("div", {
    class: "plot", tabindex: 0, role: "group", "aria-label": `${chart.title}: the arrow keys move through time`,
  });
  new ResizeObserver(([{ contentRect }]) => {
    const { svg, press } = plot(chart, contentRect, pointAt);
    frame.replaceChildren(svg);
    frame.onkeydown = press;
  }).observe(frame);
  const title = element("div", { class: "bar" },
    element("h3", {}, chart.title), element("span", { class: "soft" }, chart.note));
  return element("div", { class: "card" }, title, frame, legend);
}
