// Small helpers. Text from a stream only ever reaches the page through `textContent`.

export const [HOUR, DAY] = [3600, 86400];

const SIGNED = { style: "percent", minimumFractionDigits: 1, signDisplay: "exceptZero" };
const scoreFormat = new Intl.NumberFormat("en", SIGNED);

export const $ = (id) => document.getElementById(id);

export function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

export function legendEntry(className, text) {
  const node = element("span");
  node.append(element("i", className), text);
  return node;
}

// Rewriting equal text would drop the reader's selection, and cost a layout.
export function put(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export const link = (place) => `#${new URLSearchParams(place)}`;
export const counted = (count, noun) => `${figure(count, 1)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => (share === null ? "–" : `${Math.round(100 * share)}%`);

// As in a backtest's report: the share of the last value's error that the forecast avoids.
export function score(skill) {
  if (skill === null) return "–";
  return skill <= -10 ? "< -999%" : scoreFormat.format(skill);
}

// With enough digits to show a difference of `grain`, however far from zero the number is.
export function figure(number, grain) {
  if (number === null) return "–";
  const place = Math.floor(Math.log10(grain));
  if (place >= -7 && Math.abs(number) < 1e12) {
    const digits = Math.max(0, -place);
    const form = { minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay: "negative" };
    return number.toLocaleString("en", form);
  }
  const digits = Math.floor(Math.log10(Math.abs(number))) - place;
  return number ? number.toExponential(Math.min(Math.max(digits, 0), 15)) : "0";
}

export function duration(seconds) {
  const units = [[365 * DAY, "years"], [DAY, "d"], [HOUR, "h"], [60, "min"], [1, "s"], [1e-3, "ms"]];
  const [size, name] = units.find(([size]) => seconds >= 2 * size) ?? units.at(-1);
  return `${Math.round(seconds / size)}\u00a0${name}`;
}

const formats = new Map();

// In the reader's time zone. `parts` are those of `Intl.DateTimeFormat`, whose formats are slow to make.
export function spell(seconds, parts) {
  const name = JSON.stringify(parts);
  if (!formats.has(name)) formats.set(name, new Intl.DateTimeFormat("en-GB", parts));
  return formats.get(name).format(1000 * seconds);
}

export const DATE = { day: "numeric", month: "short" };

// The parts of a time of day that tell apart times which lie `grain` seconds apart.
export const clock = (grain) => ({
  hour: "2-digit",
  minute: "2-digit",
  second: grain < 60 ? "2-digit" : undefined,
  fractionalSecondDigits: grain < 1 ? 3 : undefined,
});

// The time alone if it is today's, and the year only if it is another. Plain dates are `inUTC`.
export function moment(seconds, grain, inUTC = false) {
  const [date, today] = [new Date(1000 * seconds), new Date()];
  const year = inUTC ? date.getUTCFullYear() : date.getFullYear();
  const timeZone = inUTC ? "UTC" : undefined;
  const day = { ...DATE, timeZone, year: year === today.getFullYear() ? undefined : "numeric" };
  if (inUTC || grain > 0.9 * DAY) return spell(seconds, day);
  return spell(seconds, { ...(date.toDateString() === today.toDateString() ? {} : day), ...clock(grain) });
}

// A time that is `wait` seconds off, and is known no better than that suggests.
export const estimate = (seconds, wait) => moment(seconds, wait > 3 * DAY ? DAY : wait > 0 && wait < 600 ? 1 : 60);
