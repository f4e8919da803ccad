// Polls the run, and shows its health and the chosen key.

import { drawChart } from "./chart.js";
import { link, markChosen, showKeys } from "./keys.js";
import { $, duration, element, figure, percent, put, score } from "./parts.js";

const chosen = () => new URLSearchParams(location.hash.slice(1)).get("key");
let history = null;
let explanation = null;

// Never two requests at once, none from a hidden tab, and rests in proportion if the run is slow to answer.
async function poll(pause, refresh) {
  const start = performance.now();
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, Math.min(Math.max(pause, 2 * (performance.now() - start)), 5000), pause, refresh);
  }
}

const get = (path) => fetch(path).then((response) => response.json()).catch(() => null);

async function refreshRun() {
  const run = await get("keys");
  const state = !run ? "no answer" : run.problems.length ? "unhealthy" : "healthy";
  put($("health"), state);
  $("health").className = state === "healthy" ? "good" : "bad";
  $("problems").replaceChildren(...(run?.problems ?? []).map((problem) => element("li", "", problem)));
  if (!run) return;
  const counts = { key: run.keys.length, tick: run.ticks, reject: run.rejects };
  const worded = Object.entries(counts).map(([noun, n]) => `${figure(n, 1)} ${noun}${n === 1 ? "" : "s"}`);
  put($("counts"), worded.join(" · "));
  showKeys(run.keys);
  if (run.keys.length && !run.keys.some(({ key }) => key === chosen())) {
    put($("waiting"), "That key has no forecast yet. Choose another.");
    if (chosen() === null) location.replace(link(run.keys[0].key));
  }
}

async function refreshChosen(path, keep) {
  const key = chosen();
  const answer = key === null ? null : await get(`${path}?${new URLSearchParams({ key })}`);
  if (answer && key === chosen()) keep(answer);
}

const refreshHistory = () =>
  refreshChosen("history", (answer) => {
    const names = JSON.stringify(answer.channels);
    if (names !== JSON.stringify(history?.channels)) {
      $("channel").replaceChildren(...answer.channels.map((name) => new Option(name)));
    }
    history = answer;
    showChosen();
  });

const refreshExplanation = () =>
  refreshChosen("explanation", (answer) => {
    explanation = answer;
    showChosen();
  });

function showChosen() {
  $("waiting").hidden = history !== null;
  document.querySelector("main").hidden = history === null;
  if (history === null) return;
  const index = $("channel").selectedIndex;
  const { record, channels } = history;
  const forecast = record.channels[channels[index]];
  // First, since the chart fills the room that this leaves.
  showLearnt(explanation?.channels.find(({ name }) => name === channels[index]));
  const timed = record.step !== null && !record.times && typeof record.time === "string";
  const steps = forecast.value.length;
  const ahead = (count) => (timed ? duration(count * record.step) : String(count));
  const grain = drawChart($("chart"), history.observed[index], forecast, ahead) / 100;
  const furthest = [forecast.value, forecast.lower, forecast.upper].map((path) => path.at(-1));
  const fine = Math.min(Math.max((furthest[2] - furthest[1]) / 4, grain / 1000), grain);
  const [value, lower, upper] = furthest.map((number) => figure(number, record.ready ? fine : grain));

  put($("key"), record.key);
  put($("now"), figure(forecast.observed, grain));
  put($("ahead"), `in ${ahead(steps)}${timed ? "" : steps > 1 ? " steps" : " step"}`);
  put($("value"), value);
  put($("interval"), record.ready ? `${lower} to ${upper}` : "still learning");
  put($("skill"), score(history.skill[index]));
  put($("coverage"), percent(history.coverage[index]));
  put($("level"), `aim ${percent(record.level)}`);
  put($("stamp"), [`record ${figure(record.seq, 1)}`, record.time].filter((part) => part !== null).join(" · "));
}

function showLearnt(learnt) {
  const weights = Object.entries(learnt?.weights ?? {}).filter(([, share]) => share >= 0.005);
  const bars = weights.map(([method, share]) => {
    const bar = element("i", method);
    bar.style.flexGrow = 100 * share;
    return bar;
  });
  $("mix").replaceChildren(...bars);
  const label = (method, share) => `${method === "naive" ? "last value" : method} ${percent(share)}`;
  $("weights").replaceChildren(...weights.flatMap((each) => [element("i", each[0]), label(...each)]));

  put($("remarks"), learnt?.summary ?? "");
  const factors = (learnt?.short_equation ? explanation.basis : []).map(({ loadings }, index) => {
    const largest = Object.entries(loadings).slice(0, 6).map(([name, size]) => `${name} ${size.toFixed(2)}`);
    return `factor${index + 1} loads on ${largest.join(", ")}`;
  });
  put($("equations"), [learnt?.short_equation ?? "", ...factors].join("\n"));
  $("equations").hidden = !learnt?.short_equation;
}

addEventListener("hashchange", () => {
  history = explanation = null;
  markChosen(chosen());
  refreshHistory().then(showChosen);
  refreshExplanation();
});
addEventListener("resize", showChosen);
$("channel").addEventListener("change", showChosen);
markChosen(chosen());
poll(1000, refreshRun);
poll(250, refreshHistory);
poll(2000, refreshExplanation);
