"""The README's chart, drawn from the first table of docs/benchmarks.md: python -m benchmarks.chart"""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

docs = Path(__file__).parents[2] / "docs"
table = (docs / "benchmarks.md").read_text().partition("## Targets")[2].partition("\n#")[0]
rows = [[cell.strip() for cell in line.split("|")[1:]] for line in table.splitlines() if line.startswith("|")][2:]
labels, ratios = [f"{row[0]} ({row[1]})" for row in rows], [float(row[4].strip("*×")) for row in rows]

with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mfspark", "font.size": 9}):
    figure = Figure((8, 0.3 * len(rows) + 0.7), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(labels, ratios, color="#1f6feb"), fmt="%.1f×", padding=3)
    axes.axvline(1, color="#9aa5b1", linewidth=1)
    axes.set(xlabel="times as fast as the peer, on the same two cores", xlim=(0, 1.1 * max(ratios)))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(docs / "speed.svg", metadata={"Date": None, "Creator": None})
