// The fan chart: recent values at their times, the forecast with its bands, and any limits.

import { $, DATE, DAY, HOUR, clock, counted, element, estimate, figure, legendEntry, moment, spell } from "./parts.js";

const MARGIN = { top: 22, right: 14, bottom: 24 };
const DIGIT_WIDTH = 7;
const LABEL_WIDTH = 78;
const FEWEST_POINTS = 48;
const MOST_STRETCH = 12; // times its usual length, to which gaps may stretch the past
const FURTHEST_LIMIT = 2; // heights of the data; a limit beyond that would flatten them, so it is put at the edge
const SIXTIETHS = [1, 2, 5, 10, 15, 30];
const HOURS = [1, 2, 3, 6, 12];
const STRIDES = [SIXTIETHS, SIXTIETHS.map((count) => 60 * count), HOURS.map((count) => HOUR * count)].flat();

let pointer = null; // its distance from the chart's left edge
let showPoint = () => {};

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

const stepsAgo = (count) => (count ? `${counted(count, "step")} ago` : "the latest tick");

// Where a channel's points lie: at their times, or else one step apart. Each has its time in words.
export function timeline({ record, channels, observed, times, filled, targets }, index) {
  const forecast = record.channels[channels[index]];
  const horizon = targets.length;
  const first = Math.max(times.length - 1 - Math.max(2 * horizon, FEWEST_POINTS), 0);
  const gaps = times.slice(first + 1).map((time, place) => time - times[first + place]);
  const known = !targets.includes(null);
  const usual = record.step ?? gaps.sort((a, b) => a - b)[gaps.length >> 1] ?? 0;
  const timed = usual > 0 && !times.slice(first).includes(null);
  const dated = typeof record.time === "string";
  const [step, now] = timed ? [usual, times.at(-1)] : [1, 0];
  const grain = record.step ?? (timed ? usual : 1);
  // Dates with no time of day come as midnights in UTC, which are the day before to a reader west of it.
  const inUTC = dated && times.slice(first).every((time) => time % DAY === 0);
  const words = (time) => (dated ? moment(time, grain, inUTC) : `time ${Number(time.toPrecision(12))}`);

  const all = times.map((time, place) => ({
    x: timed ? time : place + 1 - times.length,
    when: time === null ? stepsAgo(times.length - 1 - place) : words(time),
    value: observed[index][place],
    filled: filled[place],
  }));
  const reach = MOST_STRETCH * step * (times.length - first);
  const past = all.slice(first).filter(({ x }) => x <= now && x >= now - reach);
  const future = targets.map((time, place) => ({
    x: known && timed ? time : now + (place + 1) * step,
    when: known ? words(time) : `${counted(place + 1, "step")} ahead`,
  }));
  // Irregular ticks are no gap, nor are the weekends of a key with trading days.
  const even = record.step !== null && !(record.times && step >= DAY);
  const paths = [forecast.value, forecast.lower, forecast.upper, ...Object.values(forecast.quantiles ?? {})];
  const [low, high] = extent([past.map(({ value }) => value), ...paths].flat());
  return { past, future, now, step, longest: step * (even ? 1.5 : 5), timed, dated, inUTC, known, low, high };
}

// Round times of the reader's own clock, each with its label.
function timeMarks({ timed, dated, inUTC }, start, end, most) {
  if (!(timed && dated) || end - start < most / 2) {
    const { step, marks } = roundMarks(start, end, timed ? most : 2 * most); // counts of steps are short
    if (timed) return marks.map((mark) => [mark, dated ? spell(mark, clock(step)) : figure(mark, step)]);
    return marks.filter(Number.isInteger).map((mark) => [mark, mark > 0 ? `+${mark}` : String(mark)]);
  }
  const least = Math.max((end - start) / most, inUTC ? DAY : 0);
  const stride = STRIDES.find((one) => one >= least) ?? DAY * Math.ceil(least / DAY);
  const shift = (time) => (inUTC ? 0 : -60 * new Date(1000 * time).getTimezoneOffset());
  const marks = [];
  for (let local = Math.ceil((start + shift(start)) / stride) * stride; ; local += stride) {
    const time = local - shift(local - shift(local));
    if (time > end) return marks;
    const date = stride > 40 * DAY ? { month: "short", year: "numeric" } : DATE;
    marks.push([time, spell(local, { ...(local % DAY ? clock(stride) : date), timeZone: "UTC" })]);
  }
}

// The interval, and each pair of quantiles that lie opposite, from the widest in. The rest are lines.
function fan({ lower, upper, quantiles = {} }, level) {
  const [bands, lines] = [[{ share: level, lower, upper }], []];
  for (const [p, path] of Object.entries(quantiles)) {
    const other = Object.keys(quantiles).find((q) => q !== p && Math.abs(1 - p - q) < 1e-9);
    if (other === undefined) lines.push({ name: `q${p}`, path });
    else if (p < 0.5 && Math.abs(1 - 2 * p - level) > 1e-9) {
      bands.push({ share: 1 - 2 * p, lower: path, upper: quantiles[other] });
    }
  }
  for (const band of bands) band.name = `${Number((100 * band.share).toFixed(4))}%`;
  const drawn = ({ path, lower = path }) => !lower.includes(null);
  return { bands: bands.filter(drawn).sort((a, b) => b.share - a.share), lines: lines.filter(drawn) };
}

function scales(line, limits) {
  const room = FURTHEST_LIMIT * (line.high - line.low);
  const levels = limits.map(({ level }) => level).filter((one) => one > line.low - room && one < line.high + room);
  const [low, high] = levels.length ? extent([line.low, line.high, ...levels]) : [line.low, line.high];
  const { step, marks } = roundMarks(low, high, 6);
  const labels = marks.map((mark) => [mark, figure(mark, step)]);
  const left = 14 + DIGIT_WIDTH * Math.max(...labels.map(([, label]) => label.length));
  const [right, bottom] = [$("chart").clientWidth - MARGIN.right, $("chart").clientHeight - MARGIN.bottom];
  const [start, end] = [Math.min(...line.past.map(({ x }) => x), line.now - line.step), line.future.at(-1).x];
  const x = (time) => left + ((time - start) / (end - start)) * (right - left);
  const y = (level) => bottom - ((level - low) / (high - low)) * (bottom - MARGIN.top);
  return { x, y, left, right, bottom, start, end, low, high, labels };
}

function axes(line, { x, y, left, right, bottom, start, end, labels }) {
  const future = { x: x(line.now), y: MARGIN.top, width: right - x(line.now), height: bottom - MARGIN.top };
  const nodes = [shape("rect", { class: "future", ...future })];
  for (const [mark, label] of labels) {
    nodes.push(shape("path", { class: "grid", d: `M${left},${y(mark)}H${right}` }));
    nodes.push(shape("text", { class: "level", x: left - 8, y: y(mark) + 4 }, label));
  }
  for (const [mark, label] of timeMarks(line, start, end, Math.max(Math.floor((right - left) / LABEL_WIDTH), 2))) {
    const guessed = line.timed && !line.known && mark > line.now;
    if (guessed || x(mark) + (label.length * DIGIT_WIDTH) / 2 > right + MARGIN.right) continue;
    nodes.push(shape("path", { class: "grid", d: `M${x(mark)},${bottom}v5` }));
    nodes.push(shape("text", { class: "time", x: x(mark), y: bottom + 18 }, label));
  }
  return nodes;
}

// A missing value or a gap breaks the line; the empty stroke leaves a dot where a value stands alone.
function pastPaths({ past, longest }, { x, y }) {
  const paths = { observed: "", filled: "" };
  past.forEach((point, place) => {
    if (point.value === null) return;
    const [before, spot] = [past[place - 1], `${x(point.x)},${y(point.value)}`];
    const joined = before && before.value !== null && point.x >= before.x && point.x - before.x <= longest;
    if (joined && (point.filled || before.filled)) {
      paths.filled += before.filled && paths.filled ? `L${spot}` : `M${x(before.x)},${y(before.value)}L${spot}`;
    } else if (point.filled) paths.filled += `M${spot}h0`;
    if (!point.filled) paths.observed += joined && !before.filled ? `L${spot}` : `M${spot}h0`;
  });
  return Object.entries(paths).filter(([, d]) => d).map(([name, d]) => shape("path", { class: name, d }));
}

function limitMarks({ level, expected = null, earliest, latest, wait, dated, probability }, place, line, scale) {
  const { x, y, left, right, end, low, high } = scale;
  const due = expected !== null && probability < 1;
  const name = `limit ${level}${due && dated ? `, expected ${estimate(expected, wait)}` : ""}`;
  const label = (text, height) => shape("text", { class: "limit", x: left + 4, y: height }, text);
  if (level > high) return [label(`↑ ${name}`, MARGIN.top - 8 + 14 * place)];
  if (level < low) return [label(`↓ ${name}`, scale.bottom - 6 - 14 * place)];
  const nodes = [
    shape("path", { class: "limit", d: `M${left},${y(level)}H${right}` }),
    label(name, y(level) - 8),
  ];
  if (due && line.timed && earliest !== null && earliest <= end) {
    nodes.push(shape("path", { class: "span", d: `M${x(earliest)},${y(level)}H${x(Math.min(latest ?? end, end))}` }));
  }
  if (due && line.timed && expected <= end) {
    nodes.push(shape("circle", { class: "crossing", cx: x(expected), cy: y(level), r: 5 }));
  }
  return nodes;
}

export function drawChart(line, forecast, level, limits, number) {
  const scale = scales(line, limits);
  const { x, y } = scale;
  const { bands, lines } = fan(forecast, level);
  const latest = line.past.at(-1).value;
  const origin = latest === null ? [] : [`${x(line.now)},${y(latest)}`];
  const spots = (path) => path.map((value, step) => `${x(line.future[step].x)},${y(value)}`);
  const trace = (name, path) => shape("polyline", { class: name, points: [...origin, ...spots(path)].join(" ") });
  const outline = ({ lower, upper }) => [...origin, ...spots(upper), ...spots(lower).reverse()].join(" ");
  const cursor = shape("g", { class: "cursor" });
  $("chart").replaceChildren(
    ...axes(line, scale),
    ...bands.map((band) => shape("polygon", { class: "fan", points: outline(band) })),
    ...lines.map(({ path }) => trace("quantile", path)),
    ...pastPaths(line, scale),
    ...(forecast.value.includes(null) ? [] : [trace("forecast", forecast.value)]),
    ...(latest === null ? [] : [shape("circle", { cx: x(line.now), cy: y(latest), r: 4 })]),
    ...limits.flatMap((limit, place) => limitMarks(limit, place, line, scale)),
    cursor,
  );
  showLegend(line, bands, lines);

  const ahead = line.future.map((point, step) => ({
    ...point,
    step,
    value: forecast.value[step],
    notes: [
      ...bands.map(({ name, lower, upper }) => `${name}: ${number(lower[step], step)} to ${number(upper[step], step)}`),
      ...lines.map(({ name, path }) => `${name}: ${number(path[step], step)}`),
    ],
  }));
  showPoint = () => readOut([...line.past, ...ahead], scale, cursor, number);
  showPoint();
}

function showLegend({ past, timed, dated, inUTC }, bands, lines) {
  const shaded = bands.map(({ name }, depth) => {
    const node = legendEntry("fan", `${name} interval`);
    node.firstChild.style.opacity = 1 - 0.8 ** (depth + 1); // as the bands under it add up
    return node;
  });
  const zone = inUTC ? "UTC" : Intl.DateTimeFormat().resolvedOptions().timeZone;
  $("legend").replaceChildren(
    legendEntry("observed", "observed"),
    ...(past.some(({ filled }) => filled) ? [legendEntry("filled", "filled in: no reading")] : []),
    legendEntry("forecast", "forecast"),
    ...shaded,
    ...(lines.length ? [legendEntry("quantile", lines.map(({ name }) => name).join(", "))] : []),
    element("span", "unit", !timed ? "steps from the latest" : dated ? `${zone} time` : "the source's clock"),
  );
}

// Of the point that is nearest to the pointer.
function readOut(points, { x, y, bottom, right }, cursor, number) {
  $("readout").hidden = pointer === null;
  if (pointer === null) return cursor.replaceChildren();
  const off = (point) => Math.abs(x(point.x) - pointer);
  const { x: time, when, value, filled, notes, step = 0 } = points.reduce((a, b) => (off(b) < off(a) ? b : a));
  cursor.replaceChildren(shape("path", { d: `M${x(time)},${MARGIN.top}V${bottom}` }));
  if (value !== null) cursor.append(shape("circle", { cx: x(time), cy: y(value), r: 4 }));
  const what = `${notes ? "forecast" : filled ? "filled in" : "observed"} ${number(value, step)}`;
  const lines = [what, ...(notes ?? [])].map((text) => element("p", "", text));
  $("readout").replaceChildren(element("b", "", when), ...lines);
  const width = $("readout").offsetWidth + 12;
  $("readout").style.left = `${x(time) > width ? x(time) - width : Math.min(x(time) + 12, right - width)}px`;
}

function point(event) {
  pointer = event && event.clientX - $("chart").getBoundingClientRect().left;
  showPoint();
}

for (const name of ["pointermove", "pointerdown"]) $("chart").addEventListener(name, point);
// A finger leaves as soon as it has tapped, so its readout stays until it taps elsewhere.
$("chart").addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && point(null));
addEventListener("pointerdown", () => point(null), { capture: true });
