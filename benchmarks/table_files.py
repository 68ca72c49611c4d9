"""Reading tables beside pandas and Polars, and predicting from long files in bounded memory."""

import contextlib
import gzip
import io
import lzma
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import OURS, Contestant, Run, Settings, median, print_table, race, timed

PENGUINS = Path(__file__).parents[1] / "examples" / "penguins.csv"
READERS = {OURS: "widemargin", "pandas": "pandas", "polars": "polars"}
PEER = "scikit-learn"
LENGTHS = (500_000, 5_000_000)
COPIES = 10

# A file, and what the peers must be told of it.
READING = {
    "table-adult": ("adult.data", ",", False),
    "table-bank": ("bank-full.csv", ";", True),
    "table-housing": ("housing.csv", ",", True),
}
# The endings of the input and the output. A gz file comes on standard input.
PREDICTING = {
    "predict-csv": ("csv", "csv"),
    "predict-stdin": ("gz", "jsonl"),
    "predict-parquet": ("parquet", "parquet"),
    "predict-svmlight": ("svm", "csv"),
}
WORKLOADS = READING | PREDICTING


def run(names: list[str], settings: Settings) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if reading := [name for name in names if name in READING]:
            rows = [row for name in reading for row in _reading(name, Path(folder), settings)]
            print_table("Reading tables", ["Workload", "Library", "Rows", "Seconds"], rows)
        if predicting := [name for name in names if name in PREDICTING]:
            rows = [row for name in predicting for row in _predicting(name, Path(folder), settings)]
            header = ["Workload", "Library", "Rows", "Seconds", "Peak MB"]
            print_table("Predicting from a file", header, rows)


def _reading(name: str, folder: Path, settings: Settings) -> list[list[str]]:
    file, sep, has_header = READING[name]
    plain, packed = (settings.data / "tables" / f"{file}{ending}" for ending in ("", ".xz"))
    text = lzma.decompress(packed.read_bytes()) if packed.exists() else plain.read_bytes()
    lines = text.rstrip().split(b"\n")
    (folder / file).write_bytes(b"\n".join(lines[:has_header] + lines[has_header:] * COPIES))
    libraries = [name for name, module in READERS.items() if settings.takes_part(name, module)]
    contestants = [
        Contestant(library, name, read, (library, folder / file, sep, has_header))
        for library in libraries
    ]
    return [
        [name, library, f"{done[0]['rows']:,}", f"{median(done, 'seconds'):.3g}"]
        for library, done in zip(libraries, race(contestants, settings), strict=True)
    ]


def read(library: str, path: Path, sep: str, has_header: bool) -> Run:
    import pandas as pd
    import polars as pl

    from widemargin.readers.dataset import read_dataset

    readers = {
        OURS: lambda: read_dataset(path).X,
        "pandas": lambda: pd.read_csv(path, sep=sep, header=0 if has_header else None),
        "polars": lambda: pl.read_csv(path, separator=sep, has_header=has_header),
    }
    readers[library]()
    seconds, table = timed(readers[library], at_least=0.3)
    return {"seconds": seconds, "rows": len(table)}


def _predicting(name: str, folder: Path, settings: Settings) -> list[list[str]]:
    ending, output = PREDICTING[name]
    _write_penguins(folder / f"train.{ending}", 1)
    target = [] if ending == "svm" else ["--target", "species"]
    model = folder / "model.wm"
    _command(
        "train", folder / f"train.{ending}", "-o", model, "--model", "linear", "-C", 1, *target
    )
    rows = []
    for length in LENGTHS:
        data = folder / f"data.{ending}"
        count = _write_penguins(data, length)
        paths = (model, data, folder / f"out.{output}")
        contestants = [Contestant(OURS, f"{name}-{length}", predict, paths)]
        if ending == "csv" and settings.takes_part(PEER, "pandas"):
            contestants.append(Contestant(PEER, f"{name}-{length}", predict_by_peer, paths[1:]))
        for contestant, done in zip(contestants, race(contestants, settings), strict=True):
            figures = [f"{median(done, 'seconds'):.3g}", f"{median(done, 'peak_mb'):.0f}"]
            rows.append([name, contestant.library, f"{count:,}", *figures])
    return rows


def _write_penguins(path: Path, length: int) -> int:
    """At least `length` rows: the table, over and over."""
    import polars as pl

    from widemargin import write_svmlight

    frame = pl.read_csv(PENGUINS, null_values="NA").drop_nulls()
    copies = -(-length // len(frame))
    if path.suffix == ".parquet":
        pl.concat([frame] * copies, rechunk=True).write_parquet(path)
    elif path.suffix == ".svm":
        write_svmlight(frame[:, 2:6].to_numpy(), frame["species"].rank("dense").to_numpy(), path)
        path.write_bytes(path.read_bytes() * copies)
    else:
        header, _, body = frame.write_csv().encode().partition(b"\n")
        text = header + b"\n" + body * copies
        path.write_bytes(gzip.compress(text, 1) if path.suffix == ".gz" else text)
    return copies * len(frame)


def _command(*words: object) -> None:
    from widemargin.cli.main import main

    try:
        with contextlib.redirect_stdout(io.StringIO()):
            main(list(map(str, words)))
    except SystemExit as exit:
        if exit.code:
            raise RuntimeError(f"widemargin {words[0]} failed") from exit


def predict(model: Path, data: Path, output: Path) -> Run:
    """The whole command, with its imports."""
    with data.open() as sys.stdin:
        source = "-" if data.suffix == ".gz" else data
        return {"seconds": timed(lambda: _command("predict", model, source, "-o", output))[0]}


def predict_by_peer(data: Path, output: Path) -> Run:
    """What a script would do with pandas and the same kind of model. Its fit takes milliseconds."""

    def script() -> None:
        import pandas as pd
        from sklearn.compose import make_column_transformer
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import OneHotEncoder, StandardScaler
        from sklearn.svm import LinearSVC

        known = pd.read_csv(PENGUINS).dropna()
        columns = make_column_transformer(
            (OneHotEncoder(), ["island", "sex"]), remainder=StandardScaler()
        )
        model = make_pipeline(columns, LinearSVC()).fit(known.iloc[:, 1:], known["species"])
        pd.DataFrame({"prediction": model.predict(pd.read_csv(data))}).to_csv(output, index=False)

    return {"seconds": timed(script)[0]}
