"""The report's charts, as inline SVG."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

Panels = dict[str, dict[str, Sequence[float | None]]]
"""Series by their names, in panels by their titles."""

_COLOURS = ("#1f6feb", "#9aa5b1")
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # An id such as $5$ is text.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
}


def lines(step: str, panels: Panels) -> str:
    """One panel for each title, with a line for each named series."""
    with _drawing(len(panels), 3.2 if len(panels) > 1 else 6) as (axes, svg):
        for panel, (title, series) in zip(axes, panels.items(), strict=True):
            for colour, (name, values) in zip(_COLOURS, series.items(), strict=False):
                panel.plot(np.arange(len(values)) + 1, np.array(values, float), ".-", color=colour, label=name)
            panel.set(xlabel=step, title=title)
            panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            if len(series) > 1:
                panel.legend(frameon=False)
    return svg[0]


def beside_baseline(metrics: dict[str, float], baseline: dict[str, float]) -> str:
    """A pair of bars for each metric."""
    with _drawing(len(metrics), 1.25 if len(metrics) > 2 else 2.5) as (axes, svg):
        for panel, (name, value) in zip(axes, metrics.items(), strict=True):
            panel.bar_label(panel.bar(["model", "baseline"], [value, baseline[name]], color=_COLOURS), fmt="%.3f")
            panel.set_title(f"{name}\n{'lower' if name in ('rmse', 'mae') else 'higher'} is better", fontsize=9, pad=12)
            panel.set_yticks([])
            panel.spines["left"].set_visible(False)
    return svg[0]


def scree(ratios: np.ndarray) -> str:
    """The share of the variance that each component explains, and that they do together."""
    with _drawing(1, 6) as ((panel,), svg):
        panel.bar(np.arange(len(ratios)), ratios, color=_COLOURS[0], label="each")
        panel.plot(np.cumsum(ratios), ".-", color=_COLOURS[1], label="together")
        panel.set(xlabel="component", ylabel="share explained")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        panel.legend(frameon=False)
    return svg[0]


def loadings(ids: pa.Array, vectors: np.ndarray) -> str:
    """The ten largest loadings of each of the first three components, from vectors of shape (len(ids), rank)."""
    with _drawing(min(3, vectors.shape[1]), 3.2) as (axes, svg):
        for component, panel in enumerate(axes):
            top = np.argsort(-np.abs(vectors[:, component]))[:10][::-1]
            labels = ["".join(filter(str.isprintable, str(id_)))[:24] for id_ in ids.take(top).to_pylist()]
            panel.barh(np.arange(len(top)), vectors[top, component], tick_label=labels, color=_COLOURS[0])
            panel.set_title(f"component {component}")
    return svg[0]


@contextmanager
def _drawing(panels: int, width: float) -> Iterator[tuple[Sequence[Axes], list[str]]]:
    """Yields the axes, and a list that holds the SVG afterwards."""
    # The browser draws the text, so glyphs that Matplotlib's font lacks do no harm.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure, svg, text = Figure((width * panels, 2.7), layout="constrained"), list[str](), io.StringIO()
        yield figure.subplots(1, panels, squeeze=False)[0], svg
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg.append(text.getvalue()[text.getvalue().index("<svg") :])
