"""Reading and writing uncompressed svmlight text, beside scikit-learn."""

import hashlib
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from benchmarks.datasets import unpacked
from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

PEER = "scikit-learn"
MODULES = {OURS: "widemargin", PEER: "sklearn"}

# Binary features; six digits; seventeen digits; wide sparse text; long dense rows.
WORKLOADS = {
    "file-a9a": "a9a",
    "file-ijcnn1": "ijcnn1.restored",
    "file-cod-rna": "cod-rna.standardized",
    "file-sector": "sector.scale",
    "file-usps": "usps",
}


def run(names: list[str], settings: Settings) -> None:
    libraries = [name for name, module in MODULES.items() if settings.takes_part(name, module)]
    rows, ratios = [], []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            path = unpacked(settings.data / "libsvm" / WORKLOADS[name], Path(folder))
            megabytes = path.stat().st_size / 1e6
            contestants = [
                Contestant(library, name, read_and_write, (library, path, settings.threads))
                for library in libraries
            ]
            runs = dict(zip(libraries, race(contestants, settings), strict=True))
        same = len({run["digest"] for done in runs.values() for run in done}) == 1
        for library, done in runs.items():
            read, write = median(done, "read"), median(done, "write")
            seconds = [f"{read:.3g}", f"{megabytes / read:.0f}", f"{write:.3g}"]
            rows.append([name, library, *seconds, f"{median(done, 'peak_mb'):.0f}"])
        if len(runs) == len(MODULES):
            steps = [median(runs[PEER], s) / median(runs[OURS], s) for s in ("read", "write")]
            ratios.append([name, *steps, "yes" if same else "NO"])
    header = ["Workload", "Library", "Read s", "Read MB/s", "Write s", "Peak MB"]
    print_table("svmlight files", header, rows)
    if ratios:
        means = [geometric_mean(row[column] for row in ratios) for column in (1, 2)]
        ratios.append(["geometric mean", *means, ""])
        cells = [[name, f"{read:.1f}", f"{write:.1f}", same] for name, read, write, same in ratios]
        print_table("The peer's time over ours", ["Workload", "Read", "Write", "Same bits"], cells)


def read_and_write(library: str, path: Path, threads: int) -> Run:
    copy = path.with_name("copy")
    if library == OURS:
        from widemargin import read_svmlight as reader
        from widemargin import write_svmlight as writer

        reading = writing = {"n_jobs": threads}
        writer(np.eye(2), [0, 1], copy)  # load the compiled code
        reader(copy)
    else:
        reader, writer = load_svmlight_file, dump_svmlight_file
        reading, writing = {}, {"zero_based": False}
    read, (X, y) = timed(lambda: reader(str(path), **reading), at_least=0.3)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    write, _ = timed(lambda: writer(X, y, str(copy), **writing), at_least=0.3)
    digest = hashlib.sha256(b"".join(a.tobytes() for a in (y, X.data, X.indices, X.indptr)))
    return {"read": read, "write": write, "digest": digest.hexdigest()}
