// All keys: what is wrong with any, and their list. Rows are edited in place, so that thousands cost little.

import { $, counted, element, link, percent, put, score } from "./parts.js";
import { RANK, byUrgency, furthestOff, mean, verdicts } from "./verdicts.js";

const MOST_URGENT = 4; // keys that the summary names
const LONG = 200; // rows, beyond which those out of sight are not laid out
const STILL = 2500; // milliseconds for which rows keep their places under a pointer that has moved
const collate = new Intl.Collator("en", { numeric: true }).compare;
const PLAIN = { ß: "ss", ø: "o", ł: "l", đ: "d", ı: "i", æ: "ae", œ: "oe" };

const rows = new Map();
let byName = [];
let order = { by: "rank", sign: 1 };
let chosen = null;
let touched = -Infinity;

// Without case and accents.
const fold = (text) =>
  text.toLowerCase().normalize("NFKD").replace(/\p{M}/gu, "").replace(/[ßøłđıæœ]/g, (letter) => PLAIN[letter]);

function newRow(key) {
  const node = Object.assign(element("a", "row"), { href: link({ key }) });
  node.append(...["name", "skill", "coverage", "verdict"].map((name) => element("span", name)));
  node.firstChild.append(...key.split(/(?<=\/)/).flatMap((level) => [level, element("wbr")]));
  node.ariaCurrent = key === chosen;
  return { key, node, folded: fold(key) };
}

function fill(node, text, tone) {
  put(node, text);
  if ((node.dataset.tone ?? "") !== tone) node.dataset.tone = tone;
}

function update(row, status) {
  const [first] = (row.verdicts = verdicts(status));
  const off = furthestOff(status.miscoverage ?? [], status.coverage);
  Object.assign(row, { rank: first.rank, wait: first.wait, skill: mean(status.skill, status.steady) });
  row.coverage = off === undefined ? mean(status.coverage, status.steady) : status.coverage[off];
  const [, skill, coverage, verdict] = row.node.children;
  const side = off === undefined ? "" : status.miscoverage[off] < 0 ? " low" : " high";
  fill(skill, score(row.skill), "");
  fill(coverage, percent(row.coverage) + side, side && "warn");
  fill(verdict, first.text, first.tone);
}

// Returns the keys that need attention, the most urgent first.
export function showKeys(statuses) {
  const gone = new Set(rows.keys());
  let changed = false;
  for (const status of statuses) {
    if (!gone.delete(status.key)) {
      rows.set(status.key, newRow(status.key));
      changed = true;
    }
    update(rows.get(status.key), status);
  }
  for (const key of gone) rows.delete(key);
  if ((changed ||= gone.size > 0)) byName = [...rows.values()].sort((a, b) => collate(a.key, b.key));
  if (changed || performance.now() - touched > STILL) arrange();
  const troubled = byName.filter(({ rank }) => rank < RANK.fine).sort(byUrgency);
  summarise(troubled);
  return troubled;
}

export const hasKey = (key) => rows.has(key);
export const firstKey = () => byName[0]?.key;

export function markChosen(key) {
  for (const each of [chosen, key]) rows.get(each)?.node.setAttribute("aria-current", each === key);
  chosen = key;
}

function summarise(troubled) {
  const all = troubled.flatMap((row) => row.verdicts);
  const keys = (rank) => troubled.filter((row) => row.verdicts.some((one) => one.rank === rank)).length;
  const counts = [
    [all.filter(({ rank }) => rank === RANK.firing).length, "alert", "firing"],
    [keys(RANK.silent), "key", "silent"],
    [keys(RANK.near), "key", "near a limit"],
    [keys(RANK.poor), "key", "poorly forecast"],
    [keys(RANK.narrow), "key", "with too narrow an interval"],
  ];
  const parts = counts.filter(([count]) => count).map(([count, noun, rest]) => `${counted(count, noun)} ${rest}`);
  $("summary").hidden = !rows.size;
  $("summary").dataset.tone = troubled.length ? troubled[0].verdicts[0].tone : "good";
  put($("headline"), parts.join(" · ") || "No alert is firing, and no key is silent");

  const named = troubled.slice(0, MOST_URGENT);
  while ($("urgent").children.length > named.length) $("urgent").lastChild.remove();
  named.forEach(({ key, verdicts }, index) => {
    const node = $("urgent").children[index] ?? $("urgent").appendChild(element("a"));
    if (!node.firstChild) node.append(element("b"), " ", element("span"));
    node.href = link({ key });
    put(node.firstChild, key);
    fill(node.lastChild, verdicts.map(({ text }) => text).join("; "), verdicts[0].tone);
  });
  const more = troubled.length - named.length;
  put($("more"), more ? `and ${counted(more, "more key")}: see the list, sorted by status` : "");
}

function arrange() {
  const words = fold($("filter").value).split(/\s+/);
  const { by, sign } = order;
  const shown = byName.filter(({ folded }) => words.every((word) => folded.includes(word)));
  if (by === "rank") shown.sort((a, b) => sign * byUrgency(a, b));
  else if (by !== "key") shown.sort((a, b) => (a[by] === null) - (b[by] === null) || sign * (a[by] - b[by]));
  else if (sign < 0) shown.reverse();
  put($("unmatched"), rows.size && !shown.length ? `No key matches “${$("filter").value}”.` : "");

  // Only those that are out of place are moved, since a row that is moved loses the focus.
  const [list, wanted] = [$("keys"), new Set(shown.map(({ node }) => node))];
  for (const node of [...list.children]) if (!wanted.has(node)) node.remove();
  list.classList.toggle("long", wanted.size > LONG);
  let next = list.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else list.insertBefore(node, next);
  }
}

$("filter").addEventListener("input", arrange);
for (const event of ["pointermove", "pointerdown", "focusin"]) {
  $("keys").addEventListener(event, () => (touched = performance.now()));
}
const buttons = $("order").querySelectorAll("button");
for (const button of buttons) {
  button.addEventListener("click", () => {
    order = { by: button.dataset.by, sign: order.by === button.dataset.by ? -order.sign : 1 };
    for (const other of buttons) {
      other.ariaPressed = other === button;
      other.lastChild.textContent = other !== button ? "" : order.sign > 0 ? " ↑" : " ↓";
    }
    arrange();
    $("keys").scrollTop = 0;
  });
}
