"""A forecast as a picture: for each channel its latest values, and then the median in a fan."""

import numpy as np

from ..numerics.arrays import Floats
from ..plot import Plot, round_numbers, spell_time
from .forecast import Forecast
from .settings import LARGEST
from .times import as_local

_WIDTH, _HEIGHT, _TITLE = 720, 210, 22
_MOST_CHANNELS = 6
_LEAST_PAST, _HORIZONS_PAST = 72, 4
_MOST_POINTS = 2000

# It has a ground of its own, since a picture cannot know its notebook's theme. A notebook may put it
# inline, so every rule is confined to it.
_STYLE = "".join(
    f".stream-engine {rule}"
    for rule in (
        "text{fill:#626d80;font:11.5px system-ui,sans-serif}",
        ".grid{stroke:#e4e7ee}",
        ".line{fill:none;stroke:#2563eb;stroke-width:2;stroke-linejoin:round;stroke-linecap:round}",
        ".data{stroke:#1c2330;stroke-width:1.3}",
        ".now{stroke:#9aa3b2;stroke-width:1;stroke-dasharray:3 4}",
        ".lone{stroke-width:1;stroke-dasharray:4 4}",
        ".band{fill:#2563eb;opacity:.16}",
    )
)


def draw(forecast: Forecast, past: Floats, times: Floats, level: float) -> str | None:
    """Of many ticks' forecasts, the last. `past` is (ticks, channels), and `times` are seconds or NaN."""
    if not np.size(forecast.ready):
        return None
    last = -1 if np.ndim(forecast.ready) else ...
    horizon, channels, asked = forecast.layout.horizon, past.shape[1], forecast.layout.quantiles
    runs = np.stack([forecast.value[last], forecast.lower[last], forecast.upper[last]], axis=-1)
    runs = np.concatenate([runs, forecast.quantiles[last][..., np.argsort(asked)]], axis=-1)
    runs = runs.reshape(horizon, channels, -1)
    shown = max(_LEAST_PAST, _HORIZONS_PAST * horizon)
    past, times = np.where(np.abs(past) <= LARGEST, past, np.nan)[-shown:], times[-shown:]
    labels = _labels(np.append(times, forecast.seconds[last]), len(past), forecast.layout.zone)
    title = f"median and {100 * level:.6g}% interval" if np.isfinite(runs[..., 1]).any() else "not ready"
    title += f"; quantiles {min(asked):g} to {max(asked):g}" if len(asked) > 1 else ""
    count, height = min(channels, _MOST_CHANNELS), _HEIGHT + _TITLE
    panels = "".join(
        f'<text x="58" y="{c * height + 18}">{f"channel {c + 1} of {channels}: " * (channels > 1)}{title}'
        f'</text><svg y="{c * height + _TITLE}" width="{_WIDTH}" height="{_HEIGHT}">'
        f"{_panel(past[:, c], runs[:, c], labels).svg(title)}</svg>"
        for c in range(count)
    )
    size = f'width="{_WIDTH}" height="{count * height}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="stream-engine" {size} '
        f'viewBox="0 0 {_WIDTH} {count * height}"><style>{_STYLE}</style><rect {size} fill="#fff"/>'
        f"{panels}</svg>"
    )


def _panel(past: Floats, runs: Floats, labels: list[tuple[float, str]]) -> Plot:
    """`runs` is (steps, the value, its bounds and the rising quantiles). The newest tick is at step 0."""
    behind = np.arange(1 - len(past), 1)
    ahead = np.unique(np.linspace(0, len(runs), _MOST_POINTS).round().astype(int))
    runs = np.vstack([np.full(runs.shape[1], past[-1] if len(past) else np.nan), runs])[ahead]
    plot = Plot(_WIDTH, _HEIGHT, np.append(behind, ahead), np.append(past, runs))
    plot.y_axis()
    plot.x_axis(labels)
    plot.rule(0, "now", "")
    value, lower, upper, *quantiles = runs.T
    plot.band(ahead, lower, upper, "")
    for pair in range(len(quantiles) // 2):
        plot.band(ahead, quantiles[pair], quantiles[-1 - pair], "")
    if len(quantiles) % 2:
        plot.line(ahead, quantiles[len(quantiles) // 2], "lone")
    plot.line(behind, past, "data")
    plot.line(ahead, value, "")
    return plot


def _labels(times: Floats, past: int, zone: str | None) -> list[tuple[float, str]]:
    """Dates on the zone's clock where the ticks had them, and else steps from now."""
    steps = [int(step) for step in round_numbers(1 - past, len(times) - past + 0.1, 5) if step % 1 == 0]
    moments = times[[step + past - 1 for step in steps if step + past > 0]]
    if len(moments) < max(len(steps), 2) or np.isnan(moments).any():
        return [(step, f"{step:+,}" if step else "now") for step in steps]
    local = as_local(moments, zone).astype(np.int64) / 1000
    return [(step, spell_time(time, np.diff(local).min())) for step, time in zip(steps, local, strict=True)]
