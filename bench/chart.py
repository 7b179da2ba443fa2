"""A bar chart of weirql's time over DuckDB's."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from harness import Failure

COLOURS = ["#2a6f97", "#d98c3f"]


def draw(groups: dict[str, dict[str, float]], path: Path) -> None:
    """A bar for each workload, and a colour for each group of them."""
    groups = {title: ratios for title, ratios in groups.items() if ratios}
    every = [ratio for ratios in groups.values() for ratio in ratios.values()]
    if not every:
        raise Failure("there is nothing to chart: --chart needs a workload of batch or operators")

    # Text stays text, and the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "weirql"})
    figure = Figure(figsize=(7, 1.3 + 0.27 * len(every)), layout="constrained")
    axes = figure.subplots()
    for (title, ratios), colour in zip(groups.items(), COLOURS):
        bars = axes.barh(list(ratios), list(ratios.values()), height=0.7, color=colour, label=title)
        axes.bar_label(bars, fmt="%.2f", padding=4, bbox={"color": "white", "pad": 0.5})
    axes.axvline(1, color="#444444", linestyle="--", linewidth=1, zorder=0)
    axes.text(1, 1.01, "DuckDB", ha="center", transform=axes.get_xaxis_transform())
    axes.set_xlim(0, 1.1 * max(1, *every))
    axes.set_ylim(len(every) - 0.3, -0.7)
    axes.set_xlabel("weirql's time as a stream, over DuckDB's as a batch (shorter is faster)")
    axes.tick_params(left=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(groups), frameon=False)
    figure.savefig(path, format="svg", metadata={"Date": None, "Creator": None})
