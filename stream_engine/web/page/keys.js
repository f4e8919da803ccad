// The list of keys. Rows are kept and edited in place, so that thousands cost little to refresh.

import { $, element, percent, put, score } from "./parts.js";

const rows = new Map();
const byName = new Intl.Collator("en", { numeric: true }).compare;
let order = { by: "key", sign: 1 };
let chosen = null;

export const link = (key) => `#${new URLSearchParams({ key })}`;

function mean(values) {
  const known = values.filter((value) => value !== null);
  return known.length ? known.reduce((sum, value) => sum + value) / known.length : null;
}

function newRow(key) {
  const node = Object.assign(element("a", "row"), { href: link(key), title: key });
  node.append(element("span", "", key), element("span"), element("span"));
  node.ariaCurrent = key === chosen;
  return { key, node };
}

export function showKeys(keys) {
  const gone = new Set(rows.keys());
  let changed = false;
  for (const { key, skill, coverage } of keys) {
    if (!gone.delete(key)) {
      rows.set(key, newRow(key));
      changed = true;
    }
    const row = Object.assign(rows.get(key), { skill: mean(skill), coverage: mean(coverage) });
    put(row.node.children[1], score(row.skill));
    put(row.node.children[2], percent(row.coverage));
    row.node.classList.toggle("skilful", row.skill >= 0.05);
  }
  for (const key of gone) rows.delete(key);
  // Rows that moved with every score could not be clicked, so they move only with the set of keys.
  if (changed || gone.size) arrange();
}

export function markChosen(key) {
  for (const each of [chosen, key]) rows.get(each)?.node.setAttribute("aria-current", each === key);
  chosen = key;
}

function arrange() {
  const wanted = $("filter").value.toLowerCase();
  const { by, sign } = order;
  const shown = [...rows.values()].filter(({ key }) => key.toLowerCase().includes(wanted));
  shown.sort((a, b) => sign * (by === "key" ? byName(a.key, b.key) : (b[by] ?? -1e9) - (a[by] ?? -1e9)));
  $("keys").replaceChildren(...shown.map(({ node }) => node));
}

$("filter").addEventListener("input", arrange);
for (const button of $("order").children) {
  button.addEventListener("click", () => {
    order = { by: button.dataset.by, sign: order.by === button.dataset.by ? -order.sign : 1 };
    for (const other of $("order").children) other.ariaPressed = other === button;
    arrange();
  });
}
