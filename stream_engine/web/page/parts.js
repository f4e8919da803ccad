// Small helpers. Text from a stream only ever reaches the page through `textContent`.

export const $ = (id) => document.getElementById(id);

export function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// Rewriting equal text would drop the reader's selection, and cost a layout.
export function put(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export const percent = (share) => (share === null ? "–" : `${Math.round(100 * share)}%`);
export const score = (skill) => (skill === null ? "–" : skill.toFixed(2).replace("-0.00", "0.00"));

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
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"]];
  const [size, name] = units.find(([size]) => seconds >= 2 * size) ?? units.at(-1);
  return `${Number((seconds / size).toPrecision(3))} ${name}`;
}
