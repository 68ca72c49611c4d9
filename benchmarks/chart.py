"""The manual's charts, drawn from the page of results: `python -m benchmarks.chart`."""

from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks import kernel_svm, page
from benchmarks.harness import OURS

DOCS = Path(__file__).parents[1] / "docs"
PEERS = {
    "scikit-learn": ("scikit-learn", "#0072B2"),
    "intelex": ("scikit-learn-intelex", "#E69F00"),
    "liblinear": ("multi-core LIBLINEAR", "#009E73"),
}
_UNEQUAL = ("misses the optimum", "is closer")


class Headline(NamedTuple):
    title: str
    suite: str
    workloads: tuple[str, ...]
    column: str = "Fit s"


SEVEN = tuple(kernel_svm.SEVEN)
HEADLINES = (
    Headline("SVC fit, seven data sets", "kernel_svm", SEVEN),
    Headline("SVC prediction, the same", "kernel_svm", SEVEN, "Predict s"),
    Headline("Grid search, 150 fits", "search", ("satimage-grid",), "Seconds"),
    Headline("LinearSVC, Fashion-MNIST", "linear_dense", ("fashion-squared-hinge",)),
    Headline("LinearSVC, sparse text", "linear_sparse", ("sector-squared-hinge",)),
    Headline("Random forest, Fashion-MNIST", "trees", ("forest-fashion",)),
)


def ratios(headline: Headline, results: Path) -> dict[str, float]:
    """Each peer's time over ours, as a geometric mean. Our first line is that of our defaults.

    Times that the page marks as not at equal accuracy give no ratio.
    """
    lines: dict[tuple[str, str], dict[str, str]] = {}
    for row in page.rows(results, headline.suite):
        if "Library" in row and headline.column in row:
            lines.setdefault((row["Library"], row["Workload"]), row)
    seconds = {
        key: float(row[headline.column])
        for key, row in lines.items()
        if not row.get("Fault") and row.get("Time over ours") not in _UNEQUAL
    }
    return {
        peer: geometric_mean(
            seconds[peer, name] / seconds[OURS, name] for name in headline.workloads
        )
        for peer in PEERS
        if all((side, name) in seconds for side in (peer, OURS) for name in headline.workloads)
    }


def draw(results: Path, picture: Path) -> None:
    figure = Figure(figsize=(7.6, 3.1), layout="constrained")
    axes, bars = figure.subplots(), {}
    for place, headline in enumerate(HEADLINES):
        found = ratios(headline, results)
        for turn, (peer, ratio) in enumerate(found.items()):
            name, colour = PEERS[peer]
            middle = place + 0.38 * (turn - (len(found) - 1) / 2)
            bars[name] = axes.barh(middle, ratio, 0.36, color=colour)
            axes.bar_label(bars[name], [f"{ratio:.{int(ratio < 10)}f}\u00d7"], padding=3, size=9)
    axes.set_yticks(range(len(HEADLINES)), [headline.title for headline in HEADLINES])
    axes.set_title("The peer's time over ours, on 2 cores", loc="left", size=11)
    axes.legend(bars.values(), bars, loc="lower right", frameon=False)
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    with mpl.rc_context({"savefig.facecolor": "white"}):
        figure.savefig(picture, dpi=130, metadata={"Software": None})


def draw_tables(results: Path, picture: Path) -> None:
    figure = Figure(figsize=(5.6, 3.2), layout="constrained")
    axes = figure.subplots()
    for row in page.rows(results, "table_suite"):
        if "Library" in row:
            point = float(row["CPU s"]), float(row["Error over CatBoost's"])
            axes.plot(*point, "o", color="#0072B2" if OURS in row["Library"] else "#777777")
            axes.annotate(row["Library"], point, (0, 7), textcoords="offset points", ha="center")
    axes.set(xlabel="CPU seconds for the 24 tables", ylabel="Error over CatBoost's")
    axes.set_title("Lower and further left is better", loc="left", size=11)
    axes.margins(0.22, 0.15)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(picture, dpi=130, metadata={"Software": None}, facecolor="white")


if __name__ == "__main__":
    draw_tables(DOCS / "benchmarks.md", DOCS / "tables.png")
    draw(DOCS / "benchmarks.md", DOCS / "headline.png")
