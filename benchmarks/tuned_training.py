"""`widemargin train` with no hyperparameters, from the shell: its test accuracy and its time."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.harness import Settings, print_table, timed

WORKLOADS = {
    "svmguide1-tuned": "svmguide1",
    "letter-tuned": "letter.scale",
    "satimage-tuned": "satimage.scale",
    "usps-tuned": "usps",
    "a9a-tuned": "a9a",
}


def run(names: list[str], settings: Settings) -> None:
    header = ["Data", "Seconds", "Scaling", "Chosen", "Candidates", "Rows tuned on"]
    rows = [_train_and_test(WORKLOADS[name], settings) for name in names]
    print_table("Tuned training", [*header, "Cross-validated", "Test accuracy"], rows)


def _train_and_test(name: str, settings: Settings) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        model, jobs = Path(folder, "model.wm"), f"--jobs={settings.threads}"
        seconds, trained = timed(
            lambda: command("train", data_file(settings, "libsvm", name), "-o", model, jobs)
        )
        accuracy = command("evaluate", model, data_file(settings, "libsvm", f"{name}.t"), jobs)[
            "accuracy"
        ]
    tuning = trained["tuning"]
    chosen = ", ".join(f"{key}={value:g}" for key, value in tuning["chosen"].items())
    candidates = f"{tuning['candidates']}" + (", cut short" if tuning["limit_reached"] else "")
    search = [chosen, candidates, f"{tuning['rows']:,}", f"{tuning['score']:.2%}"]
    return [name, f"{seconds:.1f}", trained["scale"], *search, f"{accuracy:.2%}"]


def data_file(settings: Settings, folder: str, name: str) -> Path:
    packed = settings.data / folder / f"{name}.xz"
    return packed if packed.exists() else packed.with_name(name)


def command(*words: Any) -> Any:
    command = [sys.executable, "-m", "widemargin", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
