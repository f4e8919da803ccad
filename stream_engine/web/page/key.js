// The chosen key: its verdicts, figures, chart, table, and what it has learnt.

import { drawChart, timeline } from "./chart.js";
import {
  $, DATE, DAY, duration, element, estimate, figure, legendEntry, moment, percent, put, score, spell,
} from "./parts.js";
import { STEADY, ofAlert, ofSkill, verdicts } from "./verdicts.js";

let shown = { history: null, index: 0, text: null };
let explanation = null;

export function showKey(history, channel) {
  $("waiting").hidden = history !== null;
  document.querySelector("main").hidden = history === null;
  // The times that run on between ticks count only as far as they are shown.
  const rounded = (name, value) => (["silent", "wait"].includes(name) && value ? duration(Math.max(value, 0)) : value);
  const text = JSON.stringify([history, channel], rounded);
  if (text === shown.text) return;
  if (history && String(history.channels) !== String(shown.history?.channels)) {
    $("channel").replaceChildren(...history.channels.map((name) => new Option(name, name)));
  }
  // With no channel in the address, that of an alert which fires.
  const wanted = channel ?? history?.alerts?.find(({ firing }) => firing)?.channel;
  shown = { history, text, index: Math.max(history?.channels.indexOf(wanted), 0) };
  draw();
}

export function showExplanation(answer) {
  explanation = answer;
  showLearnt();
}

function toned(tag, { text, tone }) {
  const node = element(tag, "", text);
  node.dataset.tone = tone;
  return node;
}

function draw() {
  const { history, index } = shown;
  if (history === null) return;
  const { record, channels, alerts = [] } = history;
  const forecast = record.channels[channels[index]];
  const line = timeline(history, index);
  const grain = (line.high - line.low) / 100;
  // With digits enough for the chart, and for the interval of that step.
  const number = (value, step) => {
    const quarter = (forecast.upper.at(step) - forecast.lower.at(step)) / 4 || grain;
    return figure(value, Math.min(Math.max(quarter, grain / 1000), grain));
  };

  $("channel").selectedIndex = index;
  put($("key"), record.key);
  put($("caption"), history.caption);
  $("verdict").replaceChildren(...verdicts(history).map((verdict) => toned("span", verdict)));
  document.querySelector("main").classList.toggle("silent", "silent" in history);
  showFigures(forecast, line, (value) => number(value, -1), grain);
  showTotals(forecast.totals ?? [], line.dated);
  $("alerts").replaceChildren(...alerts.map(alertLine));
  showTable(forecast, line, number);
  showLearnt();
  // Last, since it fills the room that the rest leaves.
  const limits = alerts.filter(({ columns }) => columns?.includes(index));
  drawChart(line, forecast, record.level, limits.map((limit) => ownLimit(limit, channels[index])), number);
}

// A rule for several channels gives the crossing of only one.
const ownLimit = (limit, channel) => (limit.channel === channel ? limit : { level: limit.level });

function showFigures(forecast, line, number, grain) {
  const { history, index } = shown;
  const { record, miscoverage } = history;
  const reading = line.past.findLast(({ value, filled }) => value !== null && !filled);
  // A bar is stamped at its end, and a filled one holds an older reading.
  const seen = line.dated && record.filled ? moment(Date.parse(record.last_seen) / 1000, 60) : reading?.when;
  put($("now"), figure((reading ?? line.past.at(-1)).value, grain));
  put($("seen"), seen ?? "");

  const [value, lower, upper] = [forecast.value, forecast.lower, forecast.upper].map((path) => path.at(-1));
  put($("ahead"), `forecast for ${line.future.at(-1).when}`);
  put($("value"), number(value));
  const lacking = value === null ? "missing for too long" : "still learning";
  put($("interval"), lower === null ? lacking : `${number(lower)} to ${number(upper)}`);

  put($("skill"), score(history.skill[index]));
  const beats = history.steady?.[index] ? STEADY : ofSkill(history.skill[index], history.spiky?.[index]);
  $("beats").replaceChildren(toned("span", beats));
  const off = { "-1": "too low: ", 1: "too high: " }[miscoverage?.[index]] ?? "";
  put($("coverage"), percent(history.coverage[index]));
  $("level").replaceChildren(toned("span", { text: `${off}aim ${percent(record.level)}`, tone: off && "warn" }));
}

function totalName({ start, end }, current, dated) {
  const until = (time) => `${current ? "" : "next "}total, to ${time}`;
  if (!dated) return until(end);
  const [from, to] = [start, end].map((time) => Date.parse(time) / 1000);
  const midnight = (seconds) => new Date(1000 * seconds).toTimeString().startsWith("00:00:00");
  if (!(midnight(to) && to - from < 1.1 * DAY && (current || midnight(from)))) return until(moment(to, 60));
  const days = Math.floor((to - 1 - new Date().setHours(0, 0, 0, 0) / 1000) / DAY);
  return `total, ${current ? "the rest of " : ""}${["today", "tomorrow"][days] ?? spell(to - 1, DATE)}`;
}

function showTotals(totals, dated) {
  const nodes = totals.filter(({ end }) => end !== null).map((total, place) => {
    const { value, lower, upper } = total;
    const number = (sum) => figure(sum, (upper - lower) / 20 || Math.abs(value) / 100 || 1);
    const [node, sum] = [element("div", "total"), element("dd", "", number(value))];
    sum.append(element("small", "", lower === null ? "still learning" : `${number(lower)} to ${number(upper)}`));
    node.append(element("dt", "", totalName(total, place === 0, dated)), sum);
    return node;
  });
  for (const old of $("figures").querySelectorAll(".total")) old.remove();
  $("figures").append(...nodes);
}

function alertLine(alert) {
  const { firing, probability, expected, earliest, latest, wait, dated } = alert;
  const when = (time) => (dated ? estimate(time, wait) : figure(time, 1));
  const facts = [firing ? "firing" : alert.near ? "not firing yet" : ofAlert(alert).text];
  if (firing && alert.reason) facts.push(`it began with “${alert.reason}”`);
  if (probability !== null && probability < 1) {
    facts.push(`${probability < 0.01 ? "under 1%" : probability > 0.99 ? "over 99%" : percent(probability)} likely`);
    if (expected !== null) facts.push(`expected ${when(expected)}`);
    if (earliest !== null) facts.push(`earliest ${when(earliest)}`);
    if (latest !== null) facts.push(`latest ${when(latest)}`);
  }
  const node = element("li");
  node.append(toned("b", { text: alert.alert, tone: ofAlert(alert).tone }), ` ${facts.join(" · ")}`);
  return node;
}

function showTable({ value, lower, upper, quantiles = {}, mean }, line, number) {
  if (!$("steps").open) return;
  const named = Object.entries(quantiles).sort(([a], [b]) => a - b).map(([p, path]) => [`q${p}`, path]);
  const columns = [["forecast", value], ["lower", lower], ["upper", upper], ...named];
  if (mean) columns.push(["mean", mean]);
  const row = (tag, cells) => {
    const node = element("tr");
    node.append(...cells.map((text) => element(tag, "", text)));
    return node;
  };
  $("table").replaceChildren(
    row("th", ["time", ...columns.map(([name]) => name)]),
    ...line.future.map(({ when }, step) => row("td", [when, ...columns.map(([, path]) => number(path[step], step))])),
  );
}

function showLearnt() {
  const learnt = explanation?.channels.find(({ name }) => name === shown.history?.channels[shown.index]);
  const weights = Object.entries(learnt?.weights ?? {}).filter(([, share]) => share >= 0.005);
  const bars = weights.map(([method, share]) => {
    const bar = element("i", method);
    bar.style.flexGrow = 100 * share;
    return bar;
  });
  $("mix").replaceChildren(...bars);
  const label = (method, share) => `${method === "naive" ? "last value" : method} ${percent(share)}`;
  $("weights").replaceChildren(...weights.map((each) => legendEntry(each[0], label(...each))));

  put($("remarks"), learnt?.summary ?? "");
  const factors = (learnt?.short_equation ? explanation.basis : []).map(({ loadings }, index) => {
    const largest = Object.entries(loadings).slice(0, 6).map(([name, size]) => `${name} ${size.toFixed(2)}`);
    return `factor${index + 1} loads on ${largest.join(", ")}`;
  });
  put($("equations"), [learnt?.short_equation ?? "", ...factors].join("\n"));
}

$("steps").addEventListener("toggle", draw);
new ResizeObserver(draw).observe($("chart"));
