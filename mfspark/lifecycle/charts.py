"""The report's charts, as inline SVG."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

_COLOURS = ("#1f6feb", "#9aa5b1")
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # An id such as $5$ is text.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
}


def lines(step: str, panels: dict[str, dict[str, Sequence[float | None]]] | Any) -> str:
    """One panel for each title, with a line for each named series."""
    with _drawing(len(panels), 3.2 if len(panels) > 1 else 6) as (axes, svg):
        for own, (title, series) in zip(axes, panels.items(), strict=True):
            for colour, (name, values) in zip(_COLOURS, series.items(), strict=False):
                own.plot(np.arange(len(values)) + 1, np.array(values, float), ".-", color=colour, label=name)
            own.set(xlabel=step, title=title)
            own.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            if len(series) > 1:
                own.legend(frameon=False)
    return svg[0]


def beside_baseline(metrics: dict[str, tuple[float, float]]) -> str:
    with _drawing(len(metrics), 1.25 if len(metrics) > 2 else 2.5) as (axes, svg):
        for own, (name, values) in zip(axes, metrics.items(), strict=True):
            own.bar_label(own.bar(["model", "baseline"], values, color=_COLOURS), fmt="%.3f")
            own.set_title(f"{name}\n{'lower' if name in ('rmse', 'mae') else 'higher'} is better", fontsize=9, pad=12)
            own.set_yticks([])
            own.spines["left"].set_visible(False)
    return svg[0]


def scree(ratios: np.ndarray) -> str:
    with _drawing(1, 6) as ((own,), svg):
        own.bar(np.arange(len(ratios)), ratios, color=_COLOURS[0], label="each")
        own.plot(np.cumsum(ratios), ".-", color=_COLOURS[1], label="together")
        own.set(xlabel="component", ylabel="share explained")
        own.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        own.yaxis.set_major_formatter(PercentFormatter(1))
        own.legend(frameon=False)
    return svg[0]


def loadings(ids: pa.Array, vectors: np.ndarray) -> str:
    with _drawing(min(3, vectors.shape[1]), 3.2) as (axes, svg):
        for component, own in enumerate(axes):
            top = np.argsort(-np.abs(vectors[:, component]))[:10][::-1]
            labels = ["".join(filter(str.isprintable, str(id_)))[:24] for id_ in ids.take(top).to_pylist()]
            own.barh(np.arange(len(top)), vectors[top, component], tick_label=labels, color=_COLOURS[0])
            own.set_title(f"component {component}")
    return svg[0]


@contextmanager
def _drawing(panels: int, width: float) -> Iterator[tuple[Any, list[str]]]:
    """Yields the axes, and a list that holds the SVG afterwards."""
    # The browser draws the text, so glyphs that Matplotlib's font lacks do no harm.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure, svg, text = Figure((width * panels, 2.7), layout="constrained"), list[str](), io.StringIO()
        yield figure.subplots(1, panels, squeeze=False)[0], svg
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg.append(text.getvalue()[text.getvalue().index("<svg") :])
