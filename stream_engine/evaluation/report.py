"""The page that `backtest --report` writes: a summary, then each channel's charts and tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from html import escape
from importlib.resources import files
from itertools import chain, repeat
from string import Template
from zoneinfo import ZoneInfo

from ..engine.alerts.events import Time
from .alerts import alert_sentence, occasions_table
from .charts import charts
from .results import (
    LAST_VALUE,
    ChannelResults,
    Result,
    contest,
    figure,
    interval,
    is_undecided,
    owed_to_spikes,
    percent,
)
from .scorecard import CONFIDENCE
from .summary import Backtest, is_many, pooled_tables
from .tables import Table, caption, comparison_table, tables
from .trace import Trace
from .trial import Name

CHARTED, _TABLED, _LISTED = 50, 500, 2000  # channels
_LISTED_OCCASIONS, _OPEN_OCCASIONS = 100, 5
_ROWS = 100  # a longer horizon is thinned
_SLIGHT, _STRONG = 0.05, 0.3  # skills
_VERDICTS = {
    "slight": "barely beats {}",
    "better": "beats {}",
    "strong": "easily beats {}",
    "worse": "worse than {}",
    "noise": "no better than {}",
    "undecided": "may or may not beat {}",
    "constant": "never changes",
    "too_few": "too few steps to tell",
}
_TALLIES = {
    "better": "better",
    "noise": "not clearly better",
    "worse": "worse",
    "constant": "unchanging",
    "too_few": "too short to tell",
}


def render(found: Backtest, traces: Mapping[Name, Trace], sources: Sequence[str]) -> str:
    channels, folder = found.channels, files(__package__)
    sections = [
        _section(place, channel, traces.get((channel.key, channel.channel)))
        for place, channel in enumerate(channels[:_TABLED])
    ]
    return Template(folder.joinpath("report.html").read_text("utf-8")).substitute(
        title=escape(", ".join(sources[:3]) + f" and {len(sources) - 3} more" * (len(sources) > 3)),
        style=folder.joinpath("report.css").read_text("utf-8"),
        summary=_tally(channels) + (_pooled(found) if is_many(found) else "") + _summary(channels),
        sections="\n".join([_alerts(found), *sections]),
    )


def _tally(channels: list[ChannelResults]) -> str:
    if len(channels) == 1:
        return ""
    counts = Counter[str](channel.leader.verdict for channel in channels)
    parts = ", ".join(f"{counts[verdict]:,} {text}" for verdict, text in _TALLIES.items() if counts[verdict])
    under = ", each under its best model" * any(channel.best for channel in channels)
    return f'<p class="lead">{len(channels):,} series against their baselines{under}: {parts}.</p>'


def _pooled(found: Backtest) -> str:
    parts = [f"<h2>{title}</h2>{_table(rows)}" for title, rows in pooled_tables(found).items()]
    return "".join(parts) + "<h2>Each series</h2>"


def _summary(channels: list[ChannelResults]) -> str:
    """On a phone each row is a card, whose figures are named by their `data-name`."""
    names = ["skill", f"{CONFIDENCE:.0%} interval", "MAE", "pinball", "coverage"]
    lines = ["<thead><tr>", *(f"<th>{name}</th>" for name in ("series", "model", "verdict", *names))]
    lines.append("</tr></thead>")
    for place, channel in enumerate(channels[:_LISTED]):
        title = escape(channel.title)
        title = f'<a href="#c{place}">{title}</a>' if place < _TABLED else title
        lines.append("<tbody>")
        for result in channel.models:
            score, against = result.overall, contest(result.overall)
            best = channel.best is not None and result is channel.leader
            figures = (
                *(_bar(result) + percent(against.skill, "+"), interval(against.interval)),
                *(figure(score.mae), figure(score.pinball), _coverage(channel, result)),
            )
            lines += [
                '<tr class="best">' if best else "<tr>",
                f"<td>{title * (result is channel.models[0])}</td>",
                f"<td>{escape(result.label)}{' <mark>best</mark>' * best}</td><td>{_badge(result)}</td>",
                *(f'<td data-name="{name}">{cell}</td>' for name, cell in zip(names, figures, strict=True)),
                "</tr>",
            ]
        lines.append("</tbody>")
    limits = [
        f"the first {most:,} {what}"
        for most, what in ((CHARTED, "have charts"), (_TABLED, "have tables"), (_LISTED, "are listed"))
        if len(channels) > most
    ]
    note = f"Of {len(channels):,} series, {', '.join(limits)}; --json has the figures of all."
    return f'<table class="summary">{"".join(lines)}</table>' + f'<p class="note">{note}</p>' * bool(limits)


def _grade(result: Result) -> str:
    skill = contest(result.overall).skill
    if result.verdict == "noise" and is_undecided(result.overall):
        return "undecided"
    if result.verdict != "better":
        return result.verdict
    return "slight" if skill < _SLIGHT else "better" if skill < _STRONG else "strong"


def _badge(result: Result) -> str:
    grade = _grade(result)
    text = "only ignores spikes" if owed_to_spikes(result.overall) else _VERDICTS[grade]
    if result.verdict == "constant" and contest(result.overall).seasonal:
        text = "repeats exactly"
    badge = f'<span class="badge {grade}">{text.format(result.baseline)}</span>'
    foreseen = result.risk is not None and result.risk.verdict == "better"
    return badge + ' <span class="badge better risk">risk can be forecast</span>' * foreseen


def _bar(result: Result) -> str:
    if result.verdict != "better":
        return ""
    return f'<span class="bar"><i style="width:{contest(result.overall).skill:.0%}"></i></span>'


def _coverage(channel: ChannelResults, result: Result) -> str:
    """It is far from its aim if targets fell outside half as often again as they should, or half as often."""
    coverage = result.overall.coverage
    off = coverage - channel.level
    if result.verdict in ("constant", "too_few") or not abs(off) > (1 - channel.level) / 2:
        return percent(coverage)
    return f'<span class="off">{percent(coverage)}, {"high" if off > 0 else "low"}</span>'


def _alerts(found: Backtest) -> str:
    zones = {channel.key: ZoneInfo(channel.timezone) for channel in found.channels}

    def spell(key: str, time: Time) -> str:
        """On the clock of its key's charts."""
        if not isinstance(time, str):
            return f"{time:.10g}"
        local = datetime.fromisoformat(time).astimezone(zones.get(key, UTC)).replace(tzinfo=None)
        return local.isoformat(" ", "milliseconds").removesuffix(".000").removesuffix(":00")

    parts = []
    for alert in found.alerts:
        parts.append(f"<p>{escape(alert_sentence(alert))}</p>")
        if alert.occasions:
            rows = occasions_table(alert, _LISTED_OCCASIONS, spell)
            parts.append(_details("Each time", rows, shut=len(alert.occasions) > _OPEN_OCCASIONS))
    return f'<section id="alerts"><h2>Alerts</h2>{"".join(parts)}</section>' * bool(parts)


def _section(place: int, channel: ChannelResults, trace: Trace | None) -> str:
    shown = [comparison_table(channel, _ROWS)] if len(channel.models) > 1 else []
    shown += [
        (f"{title}: {result.label}" if len(channel.models) > 1 else title, rows)
        for result in channel.models
        for title, rows in tables(channel, result, _ROWS).items()
    ]
    note = f"Model {channel.leader.model}; {caption(channel, _ROWS)}"
    note += f"; times are in {channel.timezone}" if trace and trace.dated else ""
    note += "" if trace else f"; only the first {CHARTED} series have charts"
    drawn = f'<div class="charts">{charts(channel, trace)}</div>' if trace else ""
    return (
        f'<section id="c{place}"><h2>{escape(channel.title)}</h2><p>{escape(channel.conclusion)}</p>'
        f'{_errors(channel.leader)}<p class="note">{escape(note)}.</p>{drawn}'
        f"{''.join(_details(title, rows) for title, rows in shown)}</section>"
    )


def _errors(result: Result) -> str:
    """The forecast's beside those of its baselines."""
    score = result.overall
    errors = {"the forecast": score.mae, LAST_VALUE: score.naive_mae}
    errors |= {result.season: score.seasonal_mae} if result.season else {}
    parts = (f"<div><dt>MAE of {name}</dt><dd>{figure(error)}</dd></div>" for name, error in errors.items())
    return f"<dl>{''.join(parts)}</dl>" if score.count else ""


def _details(title: str, rows: Table, shut: bool = True) -> str:
    return f"<details{' open' * (not shut)}><summary>{escape(title)}</summary>{_table(rows)}</details>"


def _table(rows: Table) -> str:
    heading, *body = (
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in zip(chain(["th"], repeat("td")), rows, strict=False)
    )
    return f'<div class="scroll"><table><thead>{heading}</thead>{"".join(body)}</table></div>'


def is_report(start: bytes) -> bool:
    """Whether a file that starts so is a page that `render` made."""
    return (
        start.startswith(b"<!doctype html>") and b"img-src data:" in start and b"<title>Backtest of " in start
    )
