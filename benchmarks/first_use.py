"""The wait on first use, and the speed of a wheel's code. Run `make wheel` first.

Each measurement gets a new copy of the installed package, and so an empty cache.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import THREAD_VARIABLES, Settings, print_table, timed

ROOT = Path(__file__).parents[1]
GIT = f"git+{ROOT.as_uri()}"
RELEASE = f"{GIT}@db130daf0ed2eb777856908771176514bf8d7b45"  # 0.1.0
PENGUINS = ROOT / "examples" / "penguins.csv"
COMMAND = ("-m", "widemargin")
FIRST_FIT = """
import time
from sklearn.datasets import load_iris
from widemargin import SVC
X, y = load_iris(return_X_y=True)
start = time.perf_counter()
SVC().fit(X, y)
print(time.perf_counter() - start)
"""
FITS = """
import sys, pathlib, widemargin as wm
from benchmarks import datasets, harness
forest, boosting = wm.RandomForestClassifier, wm.GradientBoostingClassifier
for name, model in [
    ("ijcnn1", wm.SVC(C=32, gamma=2)), ("usps", wm.SVC(C=10, gamma=1 / 128)),
    ("letter", forest(random_state=0)), ("ijcnn1", boosting(n_estimators=300, random_state=0)),
]:
    data = datasets.load(pathlib.Path(sys.argv[1]), name)
    X = data.X.toarray() if hasattr(data.X, "toarray") else data.X
    model.fit(X := X.astype("float32"), data.y)
    print(f"{type(model).__name__},{name}", harness.timed(lambda: model.fit(X, data.y), 1.5)[0])
"""
WORKLOADS = ("first-runs", "wheel-speed")


class Installation:
    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder = folder
        dropped = ("NUMBA_", "PYTHON")
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith(dropped)}
        self._environment |= dict.fromkeys(THREAD_VARIABLES, str(settings.threads))
        self._environment["PYTHONPATH"] = os.pathsep.join(map(str, (folder, ROOT)))

    def output(self, *arguments: object) -> str:
        command = [sys.executable, *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.folder, env=self._environment, text=True)

    def seconds(self, *arguments: object) -> float:
        return timed(lambda: self.output(*COMMAND, *arguments))[0]


def install(source: str, target: Path) -> None:
    options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--target", target]
    subprocess.check_call([sys.executable, "-m", "pip", "install", *options, source])


@contextlib.contextmanager
def _copy_of(installed: Path, settings: Settings) -> Iterator[Installation]:
    with tempfile.TemporaryDirectory() as folder:
        yield Installation(shutil.copytree(installed, Path(folder, "site")), settings)


def _first_runs(installed: dict[str, Path], settings: Settings) -> None:
    times = {source: defaultdict(list) for source in installed}
    for turn in range(settings.repeats):
        for source, folder in installed.items():
            if turn and source in settings.once:
                continue
            own = times[source]
            with _copy_of(folder, settings) as new:
                for column in ("First train", "Second"):
                    own[column].append(new.seconds("train", PENGUINS, "--target", "species"))
                for _ in range(2):
                    predicting = new.seconds("predict", "model.wm", PENGUINS, "-o", "out.csv")
                own["predict"].append(predicting)
                own["--help"].append(new.seconds("--help"))
            with _copy_of(folder, settings) as new:
                for column in ("First SVC fit", "In a later process"):
                    own[column].append(float(new.output("-c", FIRST_FIT)))
            with _copy_of(folder, settings) as new:
                own["warmup"].append(new.seconds("warmup"))
    rows = [
        [source, *(f"{median(each):.3g}" for each in own.values())] for source, own in times.items()
    ]
    print_table("Seconds", ["Installed from", *own], rows)


def _wheel_speed(installed: dict[str, Path], settings: Settings) -> None:
    times = defaultdict(lambda: defaultdict(list))
    for _ in range(settings.repeats):
        for source in ("git", "wheel"):
            found = Installation(installed[source], settings).output(
                "-c", FITS, settings.data.absolute()
            )
            for name, seconds in map(str.split, found.splitlines()):
                times[name][source].append(float(seconds))
    rows = []
    for name, own in times.items():
        host, wheel = median(own["git"]), median(own["wheel"])
        rows.append([*name.split(","), f"{host:.3g}", f"{wheel:.3g}", f"{wheel / host:.2f}"])
    print_table("Fits", ["Model", "Data", "Compiled here, s", "The wheel's, s", "Ratio"], rows)


def run(names: list[str], settings: Settings) -> None:
    if not (wheels := list(ROOT.glob("dist/widemargin-*.whl"))):
        sys.exit("The suite first_use needs a wheel. Run `make wheel`.")
    sources = {"0.1.0": RELEASE, "git": GIT, "wheel": str(wheels[0])}
    with tempfile.TemporaryDirectory() as folder:
        installed = {name: Path(folder, name) for name in sources if name not in settings.skip}
        for name, target in installed.items():
            install(sources[name], target)
        for name, measure in zip(WORKLOADS, (_first_runs, _wheel_speed), strict=True):
            if name in names:
                measure(installed, settings)
