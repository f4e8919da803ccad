// The fan chart: recent values to the left of now, and the forecast with its interval to the right.

import { figure } from "./parts.js";

const MARGIN = { top: 10, right: 30, bottom: 24 };
const DIGIT_WIDTH = 7;

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

function roundMarks(low, high, most) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * most >= high - low);
  const first = Math.ceil(low / step);
  const marks = Array.from({ length: most + 1 }, (_, index) => (first + index) * step);
  return { step, marks: marks.filter((mark) => mark <= high) };
}

function extent(values) {
  const known = values.filter((value) => value !== null);
  const low = known.reduce((a, b) => Math.min(a, b), known[0] ?? 0);
  const high = known.reduce((a, b) => Math.max(a, b), low);
  const size = Math.max(Math.abs(low), Math.abs(high));
  const room = high - low > 1e-14 * size ? 0.08 * (high - low) : 0.01 * size || 1;
  return [low - room, high + room];
}

// `ahead(steps)` words a distance in time. Returns the height of the value axis, in the values' units.
export function drawChart(svg, history, { value, lower, upper }, ahead) {
  const horizon = value.length;
  const past = Math.min(Math.max(4 * horizon, 48), Math.max(history.length - 1, 48));
  const observed = history.slice(-past - 1);
  const [low, high] = extent([...observed, ...value, ...lower, ...upper]);
  const levels = roundMarks(low, high, 6);
  const labels = levels.marks.map((mark) => figure(mark, levels.step));

  const left = 14 + DIGIT_WIDTH * Math.max(...labels.map((label) => label.length));
  const right = svg.clientWidth - MARGIN.right;
  const bottom = svg.clientHeight - MARGIN.bottom;
  const x = (step) => left + ((step + past) / (past + horizon)) * (right - left);
  const y = (level) => bottom - ((level - low) / (high - low)) * (bottom - MARGIN.top);
  const points = (values, first) => values.map((v, i) => (v === null ? null : `${x(first + i)},${y(v)}`));
  // A missing value breaks the line; the empty stroke leaves a dot where a value stands alone.
  const line = (spots) => spots.map((spot, i) => spot && (spots[i - 1] ? `L${spot}` : `M${spot}h0`)).join("");

  const now = observed.at(-1);
  const nodes = [shape("rect", { class: "future", x: x(0), y: 0, width: right - x(0), height: bottom })];
  levels.marks.forEach((mark, index) => {
    nodes.push(shape("path", { class: "grid", d: `M${left},${y(mark)}H${right}` }));
    nodes.push(shape("text", { x: left - 8, y: y(mark) + 4, "text-anchor": "end" }, labels[index]));
  });
  const stride = horizon * Math.ceil((70 * (past + horizon)) / horizon / Math.max(right - left, 70));
  for (let step = -stride * Math.floor(past / stride); step <= horizon; step += stride) {
    const label = step ? `${step < 0 ? "−" : "+"}${ahead(Math.abs(step))}` : "now";
    nodes.push(shape("text", { x: x(step), y: bottom + 18, "text-anchor": "middle" }, label));
  }
  if (!lower.includes(null)) {
    const outline = [...points([now, ...upper], 0), ...points(lower, 1).reverse()];
    nodes.push(shape("polygon", { class: "fan", points: outline.join(" ") }));
  }
  nodes.push(shape("path", { class: "observed", d: line(points(observed, 1 - observed.length)) }));
  nodes.push(shape("path", { class: "forecast", d: line(points([now, ...value], 0)) }));
  if (now !== null) nodes.push(shape("circle", { cx: x(0), cy: y(now), r: 4 }));
  svg.replaceChildren(...nodes);
  return high - low;
}
