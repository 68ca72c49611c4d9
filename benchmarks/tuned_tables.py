"""`widemargin train` on raw tables, from the shell: its score and its time."""

import lzma
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Settings, print_table, timed
from benchmarks.tuned_training import command, data_file


class Workload(NamedTuple):
    """`test` is a file, "fifth" for the last fifth of the shuffled rows, or None."""

    train: str
    target: str
    test: str | None = None
    options: tuple[str, ...] = ()


ADULT_LABELS = ("--map-label", "<=50K.", "<=50K", "--map-label", ">50K.", ">50K")
HOUSING = Workload("housing.csv", "median_house_value", "fifth")
WORKLOADS = {
    "penguins-raw": Workload("penguins.csv", "species"),
    "adult-raw": Workload("adult.data", "15", "adult.test"),
    "adult-raw-svm": Workload("adult.data", "15", "adult.test", ("--model", "svm")),
    "housing-raw": HOUSING,
    "housing-raw-kernel": HOUSING._replace(options=("--model", "metric-kernel")),
    "bank-raw": Workload("bank-full.csv", "y"),
    "wine-raw": Workload("winequality-red.csv", "quality"),
    "german-raw": Workload("german.data", "21"),
}


def run(names: list[str], settings: Settings) -> None:
    header = ["Data", "Seconds", "Model", "Candidates", "Metric", "Baseline", "Cross-validated"]
    rows = [[name, *_train_and_test(WORKLOADS[name], settings)] for name in names]
    print_table("Tables, with only the target given", [*header, "Test"], rows)


def _train_and_test(workload: Workload, settings: Settings) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        model, jobs = Path(folder, "model.wm"), f"--jobs={settings.threads}"
        train, test = data_file(settings, "tables", workload.train), None
        if workload.test == "fifth":
            train, test = _split(train, Path(folder))
        elif workload.test:
            test = data_file(settings, "tables", workload.test)
        options = ["--target", workload.target, *workload.options, "-o", model, jobs]
        seconds, trained = timed(lambda: command("train", train, *options))
        labels = ADULT_LABELS if workload.test == "adult.test" else ()
        tested = test and command("evaluate", model, test, *labels, jobs)
    tuning, folds = trained["tuning"], trained["cross_validation"]
    shown = ("{:.2%}" if folds["metric"] == "accuracy" else "{:,.0f}").format
    return [
        f"{seconds:.1f}",
        trained["model"],
        f"{tuning['candidates']}" + (", cut short" if tuning["limit_reached"] else ""),
        folds["metric"],
        shown(folds["baseline"]),
        shown(folds["score"]),
        shown(tested[folds["metric"]]) if tested else "",
    ]


def _split(path: Path, folder: Path) -> tuple[Path, Path]:
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt") as file:
        header, *rows = file.read().splitlines()
    rows = [rows[place] for place in np.random.default_rng(0).permutation(len(rows))]
    cut = len(rows) * 4 // 5
    for name, part in (("train.csv", rows[:cut]), ("test.csv", rows[cut:])):
        (folder / name).write_text("\n".join([header, *part, ""]))
    return folder / "train.csv", folder / "test.csv"
