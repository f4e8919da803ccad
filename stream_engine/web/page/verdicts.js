// Puts a key's status in words. A verdict is { rank, tone, text, wait }, the last being the time until its trouble.

import { duration, percent } from "./parts.js";

export const RANK = { firing: 0, silent: 1, near: 2, poor: 3, narrow: 4, fine: 5 };
const TONES = ["bad", "warn", "warn", "warn", "warn"];
// Skills, as in a backtest's report. A few hundred ticks cannot tell a slight one from none.
const [WORSE, SLIGHT, STRONG] = [-0.1, 0.05, 0.3];

const verdict = (rank, text, tone = TONES[rank] ?? "") => ({ rank, text, tone, wait: 0 });

export const byUrgency = (a, b) => a.rank - b.rank || a.wait - b.wait;

export const STEADY = verdict(RANK.fine, "not changing");

// Over a key's channels. Those that do not change, such as a battery's, count only if there is no other.
export function mean(values, steady = []) {
  const moving = values.filter((_, index) => !steady[index]);
  const known = (moving.length ? moving : values).filter((value) => value !== null);
  return known.length ? known.reduce((sum, value) => sum + value) / known.length : null;
}

// Of the channels whose coverage is marked, the one with the least. Undefined if there is none.
export const furthestOff = (miscoverage, coverage) =>
  [...miscoverage.keys()].filter((index) => miscoverage[index]).sort((a, b) => coverage[a] - coverage[b])[0];

export function ofSkill(skill, spiky = false) {
  if (skill === null) return verdict(RANK.fine, "not scored yet");
  if (skill < WORSE) return verdict(RANK.poor, "worse than the last value");
  if (skill < SLIGHT) return verdict(RANK.fine, "no better than the last value");
  if (spiky) return verdict(RANK.fine, "only ignores spikes");
  return verdict(RANK.fine, `${skill < STRONG ? "" : "easily "}beats the last value`, "good");
}

export function ofAlert(alert) {
  const { kind, firing, channel, probability } = alert;
  if (kind !== "limit") {
    const text = kind === "silent" ? "silent" : `${channel ?? "it"} is behaving unusually`;
    return firing ? verdict(RANK.firing, text) : verdict(RANK.fine, "quiet");
  }
  const { level, above, wait, dated } = alert;
  const rank = firing ? RANK.firing : alert.near ? RANK.near : RANK.fine;
  if (rank === RANK.fine) return verdict(rank, probability === null ? "not judged yet" : "quiet");
  if (probability === 1) return verdict(rank, `${channel} has ${above ? "reached" : "fallen to"} ${level}`);
  const modal = probability >= 0.5 ? "should" : "may";
  if (wait < 0) return verdict(rank, `${channel} ${modal} have ${above ? "passed" : "fallen below"} ${level} by now`);
  const verb = `${modal} ${above ? "pass" : "fall below"}`;
  const when = wait > 0 ? ` in about ${dated ? duration(wait) : Number(wait.toPrecision(2))}` : "";
  return { ...verdict(rank, `${channel} ${verb} ${level}${when}`), wait: wait ?? Number.MAX_VALUE };
}

// All that is to be said of a key, the most urgent first.
export function verdicts(status) {
  const { channels, skill, coverage, learning, miscoverage = [], steady, spiky = [], silent, alerts = [] } = status;
  const [firing, others] = [true, false].map((wanted) => alerts.filter((one) => one.firing === wanted));
  const heeded = firing.some(({ kind }) => kind === "silent");
  const found = [...firing.filter(({ kind }) => !(silent && kind === "silent")), ...others].map(ofAlert);
  if (silent) found.unshift(verdict(heeded ? RANK.firing : RANK.silent, `silent for ${duration(silent)}`));
  const name = (index) => (channels.length > 1 ? `${channels[index]}: ` : "");
  const [narrow, worse] = [furthestOff(miscoverage, coverage), skill.indexOf(Math.min(...skill))];
  if (miscoverage[narrow] < 0) {
    found.push(verdict(RANK.narrow, `${name(narrow)}interval too narrow, holds ${percent(coverage[narrow])}`));
  }
  if (skill[worse] < WORSE) found.push(verdict(RANK.poor, name(worse) + ofSkill(skill[worse]).text));
  const urgent = found.filter(({ rank }) => rank < RANK.fine).sort(byUrgency);
  if (urgent.length) return urgent;
  if (learning) return [verdict(RANK.fine, "still learning")];
  if (steady?.every(Boolean)) return [STEADY];
  const earned = mean(skill.map((value, index) => (spiky[index] ? Math.min(value, 0) : value)), steady);
  return [earned < SLIGHT && spiky.includes(true) ? ofSkill(mean(skill, steady), true) : ofSkill(earned)];
}
