"""The page that `backtest --report` writes: a summary, then each channel's charts and tables."""

from collections.abc import Mapping, Sequence
from html import escape
from importlib.resources import files
from string import Template

from .alerts import AlertResults, alert_sentence, occasions_table
from .charts import charts
from .results import (
    ChannelResults,
    Result,
    Table,
    caption,
    comparison_table,
    contest,
    figure,
    interval,
    owed_to_spikes,
    percent,
    tables,
)
from .scorecard import CONFIDENCE
from .summary import Backtest, is_many, pooled_tables
from .trace import Trace
from .trial import Name

CHARTED = 24  # channels
_LISTED, _LISTED_OCCASIONS = 2000, 100
_VERDICTS = {
    "better": "beats {}",
    "worse": "worse than {}",
    "noise": "no better than {}",
    "constant": "never changes",
    "too_few": "too few steps to tell",
}


def render(found: Backtest, traces: Mapping[Name, Trace], sources: Sequence[str]) -> str:
    channels, folder = found.channels, files(__package__)
    sections = [
        _section(place, channel, traces[channel.key, channel.channel])
        for place, channel in enumerate(channels[:CHARTED])
    ]
    return Template(folder.joinpath("report.html").read_text("utf-8")).substitute(
        title=escape(", ".join(sources[:3]) + f" and {len(sources) - 3} more" * (len(sources) > 3)),
        style=folder.joinpath("report.css").read_text("utf-8"),
        summary=(_pooled(found) if is_many(found) else "") + _summary(channels),
        sections="\n".join([*map(_alert, found.alerts), *sections]),
    )


def _alert(found: AlertResults) -> str:
    table = _table(_escaped(occasions_table(found, _LISTED_OCCASIONS))) if found.occasions else ""
    return f"<section><h2>{escape(found.alert)}</h2><p>{escape(alert_sentence(found))}</p>{table}</section>"


def _pooled(found: Backtest) -> str:
    parts = [f"<h2>{title}</h2>{_table(_escaped(rows))}" for title, rows in pooled_tables(found).items()]
    return "".join(parts) + "<h2>Each series</h2>"


def _summary(channels: list[ChannelResults]) -> str:
    rows = [
        ["series", "model", "verdict", "skill", f"{CONFIDENCE:.0%} interval", "MAE", "pinball", "coverage"]
    ]
    for place, channel in enumerate(channels[:_LISTED]):
        title = (
            f'<a href="#c{place}">{escape(channel.title)}</a>' if place < CHARTED else escape(channel.title)
        )
        for result in channel.models:
            score, against = result.overall, contest(result.overall)
            rows.append(
                [
                    *(title if result is channel.models[0] else "", escape(result.label), _badge(result)),
                    *(percent(against.skill, "+"), interval(against.interval)),
                    *(figure(score.mae), figure(score.pinball), percent(score.coverage)),
                ]
            )
    limits = f"Of {len(channels):,} channels, the first {CHARTED} have charts"
    limits += f" and the first {_LISTED:,} are listed" * (len(channels) > _LISTED)
    return _table(rows, "summary") + f'<p class="note">{limits}.</p>' * (len(channels) > CHARTED)


def _section(place: int, channel: ChannelResults, trace: Trace) -> str:
    shown = [
        (f"{title}: {result.label}", rows)
        for result in channel.models
        for title, rows in tables(result).items()
    ]
    if len(channel.models) > 1:
        shown.insert(0, ("Side by side", comparison_table(channel)))
    details = "".join(
        f"<details><summary>{escape(title)}</summary>{_table(_escaped(rows))}</details>"
        for title, rows in shown
    )
    return (
        f'<section id="c{place}"><h2>{escape(channel.title)}</h2><p>{escape(channel.conclusion)}</p>'
        f'<p class="note">Charts show model {escape(channel.models[0].model)}; {caption(channel)}.</p>'
        f'<div class="charts">{charts(channel, trace)}</div>{details}</section>'
    )


def _escaped(rows: Table) -> Table:
    return [[*map(escape, row)] for row in rows]


def _badge(result: Result) -> str:
    text = "only ignores spikes" if owed_to_spikes(result.overall) else _VERDICTS[result.verdict]
    if result.verdict == "constant" and contest(result.overall).seasonal:
        text = "repeats exactly"
    badge = f'<span class="badge {result.verdict}">{text.format(result.baseline)}</span>'
    foreseen = result.risk is not None and result.risk.verdict == "better"
    return badge + ' <span class="badge better">risk can be forecast</span>' * foreseen


def _table(rows: Table, style: str = "") -> str:
    """The cells are HTML."""
    lines = (
        "<tr>" + "".join(f"<td>{cell}</td>" if place else f"<th>{cell}</th>" for cell in row) + "</tr>"
        for place, row in enumerate(rows)
    )
    return f'<div class="scroll"><table class="{style}">{"".join(lines)}</table></div>'


def is_report(start: bytes) -> bool:
    """Whether a file that starts so is a page that `render` made."""
    return (
        start.startswith(b"<!doctype html>") and b"img-src data:" in start and b"<title>Backtest of " in start
    )
