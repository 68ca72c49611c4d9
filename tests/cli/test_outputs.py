"""No command loses an input, hides a failed write, or leaves a temporary file."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

import widemargin as wm
from widemargin.cli import writing
from widemargin.cli.main import main

TABLE = "x,y\n" + "".join(f"{i}.5,{'ab'[i > 14]}\n" for i in range(30))
QUICK = "--model logistic -C 1"


def run(line):
    with pytest.raises(SystemExit) as exit:
        main(line.split())
    return exit.value.code


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts/deep").mkdir(parents=True)
    for name in ("data.csv", "parts/1.csv", "parts/deep/2.csv", "outside.csv"):
        Path(name).write_text(TABLE)
    Path("parts/3.csv").symlink_to("../outside.csv")
    Path("alias").symlink_to("parts")
    Path("page.html").symlink_to("parts/1.csv")
    os.link("parts/1.csv", "twin")
    Path("photos/a").mkdir(parents=True)
    Image.new("L", (4, 4)).save("photos/a/1.bmp")
    Path("picture").symlink_to("photos/a/1.bmp")
    Path("costs.csv").write_text(",a,b\na,0,1\nb,1,0\n")
    Path("rows").write_text("1 1:0.5\n-1 1:2\n" * 400)
    wm.save(wm.LogisticRegression().fit([[0], [1]], [1, -1]), "model.wm")


@pytest.mark.parametrize(
    "line",
    [
        "train parts -o parts/1.csv",
        "train parts/ -o parts/deep/../deep/2.csv",
        "train parts -o alias/1.csv",
        "train alias -o outside.csv",
        "train parts -o twin",
        "train parts --report page.html",
        "train parts --task segment -o parts/1.csv",
        "train data.csv --costs costs.csv -o costs.csv",
        "train photos -o picture",
        "train photos --task detect -o picture",
        "predict model.wm photos -o picture",
        "predict twin rows -o parts/1.csv",
        "predict model.wm rows --priors costs.csv -o costs.csv",
        "evaluate model.wm parts/1.csv --report page.html",
        "export model.wm --to libsvm -o new --ranges model.wm",
        "svm-predict rows model.wm rows",
        "svm-scale -s rows rows",
    ],
)
def test_an_output_may_not_be_an_input(line, capsys):
    before = contents()
    assert run(line) == 2
    assert "would overwrite an input" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        "train data.csv -o alias/r.html --report parts/r.html",
        "export model.wm --to libsvm -o m --ranges ./m",
    ],
)
def test_two_outputs_may_not_share_a_name(line, capsys):
    assert run(line) == 2
    assert "another output" in capsys.readouterr().err


def test_redirected_streams_count_as_files(monkeypatch, capsys):
    before = contents()
    with Path("data.csv").open() as stream:
        monkeypatch.setattr(sys, "stdin", stream)
        assert run("train - -o data.csv") == 2
    with Path("rows").open("a") as stream, contextlib.redirect_stdout(stream):
        assert run("predict model.wm rows") == 2
    with Path("costs.csv").open("a") as stream, contextlib.redirect_stdout(stream):
        assert run("svm-scale -s costs.csv rows") == 2
    # Windows says first that the file is open.
    assert len(re.findall("would overwrite|it is open", capsys.readouterr().err)) == 3
    assert contents() == before


def test_an_earlier_result_in_the_input_folder_is_replaced():
    Path("parts/model.wm").write_text("old")
    assert run(f"train parts -o parts/model.wm {QUICK}") == 0
    assert wm.load("parts/model.wm").classes_.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("line", "unbuffered"),
    [
        ("predict model.wm rows", "1"),
        ("svm-scale rows", "1"),
        ("--version", "1"),
        ("--version", ""),
    ],
)
def test_output_that_is_cut_short_is_a_failure(line, unbuffered):
    resource = pytest.importorskip("resource")
    most = 1 << 26  # far above the files of the compiler's cache
    with Path("out").open("wb") as out:
        out.seek(most - 5)
        done = subprocess.run(
            [sys.executable, "-m", "widemargin", *line.split()],
            stdout=out,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most, most)),
            check=False,
        )
    assert (done.returncode, done.stderr) == (1, "error: File too large.\n")


@pytest.mark.skipif(os.name == "nt", reason="there the system deletes a named file instead")
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_results_under_way_have_no_name_that_a_kill_could_leave(form, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = set(tmp_path.iterdir())

    def batches():
        for start in range(0, 30, 10):
            yield {"prediction": np.arange(start, start + 10)}
            assert set(tmp_path.iterdir()) == before

    writing.write("out", form, batches())
    assert getattr(pl, f"read_{form}")("out")["prediction"].to_list() == list(range(30))
