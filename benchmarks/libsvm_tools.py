"""svm-train, svm-predict and svm-scale as whole processes, beside LIBSVM's, with its defaults."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.datasets import unpacked
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

PEER = "libsvm"
WORKLOADS = {"tools-a9a": "a9a", "tools-svmguide1": "svmguide1"}

_LINES = {
    "train": "svm-train {0} model",
    "predict": "svm-predict {0}.t model predictions",
    "scale": "svm-scale {0}",
}


def run(names: list[str], settings: Settings) -> None:
    present = [OURS, PEER] if shutil.which("svm-train") else [OURS]
    libraries, rows = [library for library in present if library not in settings.skip], []
    for name in names:
        arguments = (settings.data / "libsvm", WORKLOADS[name])
        contestants = [Contestant(each, name, run_tools, (each, *arguments)) for each in libraries]
        for library, runs in zip(libraries, race(contestants, settings), strict=True):
            seconds = [f"{median(runs, s):.3g} ({median(runs, f'{s} cpu'):.3g})" for s in _LINES]
            rows.append([name, library, *seconds, runs[0]["objective"], runs[0]["accuracy"]])
    header = ["Workload", "Programs", "Train s", "Predict s", "Scale s", "Objective", "Accuracy"]
    print_table("LIBSVM's programs, with processor seconds in brackets", header, rows)


def run_tools(library: str, data: Path, name: str) -> Run:
    program = [sys.executable, "-m", "widemargin"] if library == OURS else []
    figures: Run = {}
    printed = {}
    with tempfile.TemporaryDirectory() as folder:
        for ending in ("", ".t"):
            unpacked(data / (name + ending), Path(folder))
        for step, line in _LINES.items():
            command = [*program, *line.format(name).split()]
            before = _processor_seconds()
            figures[step], printed[step] = timed(lambda words=command: _output(words, folder))
            figures[f"{step} cpu"] = _processor_seconds() - before
    figures["objective"] = printed["train"].partition(b"obj = ")[2].partition(b",")[0].decode()
    return figures | {"accuracy": printed["predict"].split()[2].decode()}


def _processor_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _output(command: list[str], folder: str) -> bytes:
    return subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
