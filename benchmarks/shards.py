"""Rows that are not in memory: a memory map, a file in chunks, and Dask. The data is made up."""

import contextlib
import io
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

WORKLOADS = ("shards-map", "shards-file", "shards-dask")
FEATURES = 50
BLOCK = 100_000  # rows
MAP_BLOCKS, FILE_BLOCKS = 35, 16
DASK_ROWS = (100_000, 1_000_000)


def run(names: list[str], settings: Settings) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if "shards-map" in names:
            _compare("A memory map", _write_map(Path(folder)), fit_map, settings)
        if "shards-file" in names:
            _compare("widemargin train", _write_file(Path(folder)), train_file, settings)
    if "shards-dask" in names:
        (found, *_), *_ = race([Contestant(OURS, "shards-dask", on_dask, ())], settings)
        header = ["Rows", "Rounds", "Bytes per round", "Fit s", "Objective, less one process's"]
        print_table("LinearSVC on two Dask workers", header, found["rows"])


def block(number: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(number)
    X = random.normal(size=(BLOCK, FEATURES))
    return X, (X @ np.linspace(-1, 1, FEATURES) + random.normal(0, 2, BLOCK) > 0).astype(np.int8)


def fit_map(path: Path, is_whole: bool) -> Run:
    import widemargin as wm

    X, y = np.load(path, mmap_mode=None if is_whole else "r"), np.load(path.with_name("y.npy"))
    wm.LinearSVC().fit(np.array(X[:1000]), y[:1000])  # load compiled code
    seconds, model = timed(lambda: wm.LinearSVC().fit(X, y))
    return {"seconds": seconds, "objective": model.certificate_.primal}


def train_file(path: Path, is_whole: bool) -> Run:
    from widemargin.cli.main import main

    words = ["train", str(path), "-o", str(path.with_name("model.wm")), "--json", "--memory"]
    words += ["100GB" if is_whole else "200MB", "--model", "linear", "-C", "1", "--scale", "none"]

    def train() -> Any:
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
            main(words)
        return json.loads(out.getvalue())

    seconds, found = timed(train)
    return {"seconds": seconds, "objective": found["certificate"]["primal"]}


def on_dask() -> Run:
    """It counts all bytes on the loopback interface, so it needs Linux and no other traffic."""
    import dask.array as da
    import distributed
    import psutil

    import widemargin as wm
    from widemargin.runtime.cluster import local_cluster
    from widemargin.solvers.sharded.sources import OnCluster

    total, sent, rows = OnCluster.total, [], []

    def counted(source: OnCluster, task: Any) -> Any:
        before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        result = total(source, task)
        sent.append(psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before)
        return result

    OnCluster.total = counted
    with local_cluster(2) as cluster, distributed.Client(cluster):
        for count in (1000, *DASK_ROWS):  # the first loads compiled code
            random, chunk = da.random.default_rng(0), count // 8
            X = random.normal(size=(count, FEATURES), chunks=(chunk, FEATURES)).persist()
            y = X.dot(np.linspace(-1, 1, FEATURES)) + random.normal(0, 2, count, chunks=chunk) > 0
            distributed.wait([X, y := y.persist()])
            sent.clear()
            seconds, model = timed(lambda X=X, y=y: wm.LinearSVC().fit(X, y))
            alone = wm.LinearSVC().fit(X.compute(), y.compute())
            excess = model.certificate_.primal / alone.certificate_.primal - 1
            figures = f"{len(sent)}", f"{np.mean(sent[1:]):,.0f}", f"{seconds:.2f}", f"{excess:.0e}"
            rows.append([f"{count:,}", *figures])
    return {"rows": rows[1:]}


def _compare(title: str, path: Path, fit: Any, settings: Settings) -> None:
    ways = {"in memory": True, "in chunks": False}
    contestants = [Contestant(OURS, f"{path.name} {way}", fit, (path, ways[way])) for way in ways]
    forms = {"seconds": ".2f", "peak_mb": ",.0f", "objective": ",.3f"}
    rows = [
        [way, *(format(median(runs, name), form) for name, form in forms.items())]
        for way, runs in zip(ways, race(contestants, settings), strict=True)
    ]
    title += f", {path.stat().st_size / 1e6:,.0f} MB of {path.suffix}"
    print_table(title, ["Rows", "Seconds", "Peak MB", "Objective"], rows)
    path.unlink()


def _write_map(folder: Path) -> Path:
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", shape=(MAP_BLOCKS * BLOCK, FEATURES))
    y = np.empty(len(X), np.int8)
    for number in range(MAP_BLOCKS):
        rows = slice(number * BLOCK, (number + 1) * BLOCK)
        X[rows], y[rows] = block(number)
    np.save(folder / "y.npy", y)
    return folder / "X.npy"


def _write_file(folder: Path) -> Path:
    import polars as pl

    with (folder / "data.csv").open("wb") as file:
        for number in range(FILE_BLOCKS):
            X, y = block(number)
            pl.DataFrame(X).with_columns(label=y).write_csv(file, include_header=number == 0)
    return folder / "data.csv"
