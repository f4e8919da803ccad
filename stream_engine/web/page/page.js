// Polls the run, and shows its health.

import { showExplanation, showKey } from "./key.js";
import { firstKey, hasKey, markChosen, showKeys } from "./keys.js";
import { $, counted, duration, element, link, put } from "./parts.js";
import { RANK } from "./verdicts.js";

const PATIENCE = 4000; // milliseconds without an answer, after which the figures are greyed
const LONGEST_WAIT = 30_000;
const NO_BAR_YET = "Ticks are arriving. With bars, the first forecast comes when the first bar ends.";

const chosen = (part = "key") => new URLSearchParams(location.hash.slice(1)).get(part);
let answered = performance.now();
let history = null;
let explained = null; // the key and `seq` that the explanation is of

// Never two requests at once, none from a hidden tab, and rests in proportion if the run is slow to answer.
async function poll(pause, refresh) {
  const start = performance.now();
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, Math.min(Math.max(pause, 4 * (performance.now() - start)), 3000), pause, refresh);
  }
}

const get = (path) =>
  fetch(path, { signal: AbortSignal.timeout(LONGEST_WAIT) })
    .then((response) => response.json())
    .catch(() => null);

function showHealth(state, tone, problems) {
  put($("health"), state);
  $("health").dataset.tone = tone;
  $("problems").replaceChildren(...problems.map((problem) => element("li", "", problem)));
  document.body.classList.toggle("stale", state === "no answer");
  document.title = tone === "good" ? "stream-engine" : `${state} · stream-engine`;
}

function showNoAnswer() {
  const wait = duration((performance.now() - answered) / 1000);
  showHealth("no answer", "bad", [`The run has not answered for ${wait}, so these figures are old.`]);
}

async function refreshRun() {
  const overdue = setInterval(showNoAnswer, PATIENCE);
  const run = await get("keys");
  clearInterval(overdue);
  if (!run) return showNoAnswer();
  answered = performance.now();
  const counts = { key: run.keys.length, tick: run.ticks, reject: run.rejects };
  put($("counts"), Object.entries(counts).map(([noun, count]) => counted(count, noun)).join(" · "));
  const [worst] = showKeys(run.keys);
  if (run.problems.length) showHealth("unhealthy", "bad", run.problems);
  else if (worst?.rank < RANK.poor) showHealth("needs attention", worst.verdicts[0].tone, []);
  else showHealth("healthy", "good", []);
  if (!run.keys.length) return put($("waiting"), run.ticks ? NO_BAR_YET : "Waiting for the first tick…");
  if (hasKey(chosen())) return;
  if (chosen() === null) location.replace(link({ key: worst?.key ?? firstKey() }));
  else put($("waiting"), `“${chosen()}” has no forecast yet. Choose another key.`);
}

// Undefined if another key has been chosen meanwhile.
async function getChosen(path) {
  const key = chosen();
  const answer = hasKey(key) && (await get(`${path}?${new URLSearchParams({ key })}`));
  return answer && key === chosen() ? answer : undefined;
}

async function refreshHistory() {
  history = (await getChosen("history")) ?? history;
  showKey(history, chosen("channel"));
}

// A key that is out of memory is loaded to be explained, so this is asked only when it has moved on.
async function refreshExplanation() {
  const subject = history && `${history.record.seq} ${history.key}`;
  const answer = subject && subject !== explained && (await getChosen("explanation"));
  if (!answer) return;
  explained = subject;
  showExplanation(answer);
}

addEventListener("hashchange", async () => {
  if (history?.key !== chosen()) {
    history = explained = null;
    showExplanation(null);
  }
  markChosen(chosen());
  if (history) showKey(history, chosen("channel"));
  await refreshHistory();
  refreshExplanation();
});
$("channel").addEventListener("change", () => location.replace(link({ key: chosen(), channel: $("channel").value })));
// On a phone the key lies under the list.
for (const id of ["keys", "urgent"]) {
  $(id).addEventListener("click", () => {
    if (document.documentElement.scrollHeight > innerHeight) document.querySelector("main").scrollIntoView();
  });
}
markChosen(chosen());
poll(1000, refreshRun);
poll(300, refreshHistory);
poll(2000, refreshExplanation);
