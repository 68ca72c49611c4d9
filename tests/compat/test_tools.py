"""svm-train, svm-predict and svm-scale beside LIBSVM's, and their files in the other commands."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.libsvm_tools import (
    read_predictions,
    sample,
    their_predictions,
    tool,
    write_data,
    write_kernel,
    write_samples,
)
from widemargin.cli.main import main

NUMBER = re.compile(r"-?\d+\.?\d*(?:e[+-]\d+)?")


@pytest.fixture
def ours(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        out, run.err = capsys.readouterr()
        assert exit.value.code == code, run.err
        return out

    return run


def assert_reads_alike(text, expected, tolerance=1e-4):
    """The same words and nearly the same numbers, apart from the solver's own progress."""
    text, expected = (re.sub(r"(?m)^[.*]+\n|#iter = \d+", "", each) for each in (text, expected))
    assert NUMBER.sub("#", text) == NUMBER.sub("#", expected)
    numbers = (list(map(float, NUMBER.findall(each))) for each in (text, expected))
    assert_allclose(*numbers, rtol=tolerance, atol=tolerance)


CASES = [
    ("", 2),
    ("-c 4 -g 0.5 -w7 3 -w-2 0.5 -w7 2 -h 0 -m 10", 4),
    ("-t 0 -c 0.1", 3),
    ("-s 1 -n 0.4", 3),
    ("-s 2 -n 0.2", 2),
    ("-s 3 -p 0.3 -t 1 -d 2 -r 1", 0),
    ("-s 4 -c 2", 0),
]


@pytest.mark.parametrize(("options", "classes"), CASES)
def test_training_prints_and_writes_what_libsvm_does(ours, options, classes):
    write_samples(classes)
    line = f"svm-train -e 1e-7 {options} train"
    assert_reads_alike(ours(line), tool(f"{line} model"))
    headers = (Path(name).read_text().partition("SV\n")[0] for name in ("train.model", "model"))
    assert_reads_alike(*headers)
    expected = their_predictions("svm-predict")
    assert_allclose(their_predictions("svm-predict", "train.model"), expected, atol=1e-4)


@pytest.mark.parametrize(("options", "classes"), [*CASES[:4], *CASES[5:], ("-v 500", 2)])
def test_cross_validation_has_libsvms_folds(ours, options, classes):
    write_data("train", *sample(20 if "-v" in options else 120, classes))
    line = f"svm-train -q -e 1e-7 -v 4 {options} train"
    assert_reads_alike(ours(line), tool(line))
    assert not Path("train.model").exists()


@pytest.mark.parametrize("flags", ["", "-b 1", "-q"])
@pytest.mark.parametrize(("options", "classes"), [("", 2), ("", 4), ("-s 3", 0)])
def test_prediction_prints_and_writes_what_libsvm_does(ours, options, classes, flags):
    write_samples(classes)
    tool(f"svm-train -b 1 {options} train model")
    write_data("test", *sample(80, classes, width=7), base=0)
    line = f"svm-predict {flags} test model"
    assert ours(f"{line} ours") == tool(f"{line} theirs")
    assert_reads_alike(Path("ours").read_text(), Path("theirs").read_text(), 2e-6)


def test_probabilities_of_each_type(ours):
    write_samples(3)
    assert ours("svm-train -q -b 1 train model") == ""
    tool("svm-train -b 1 train peer")
    found, expected = (their_predictions("svm-predict", m, "test", True) for m in ("model", "peer"))
    assert found[1] == expected[1] == ["7", "-2", "30"]
    assert np.abs(found[2] - expected[2]).mean() < 0.05  # their folds are not ours

    write_samples(0)
    line = "svm-train -s 3 -b 1 -e 1e-7 train model"
    assert_reads_alike(ours(line).splitlines()[-1], re.findall("z: Laplace.*", tool(line))[0])

    ours("svm-train -s 2 -b 1 train model")
    ours("svm-predict -b 1 train model out")
    labels, header, shares = read_predictions("out")
    assert header == ["normal", "outlier"]
    assert shares[labels > 0, 0].min() >= 0.5 >= shares[labels < 0, 0].max()
    assert len(set(shares[:, 0])) == 11


def test_a_precomputed_kernel_of_some_rows_in_any_order(ours):
    X, y, queries = write_samples(3)
    rows = np.random.default_rng(0).permutation(120)[:90]
    write_kernel("train", X[rows], X, y[rows], rows + 1)
    write_kernel("test", queries, X, np.full(300, 7), np.ones(300))
    for line in ("svm-train -t 4 -e 1e-7 -q -v 3 train", "svm-train -t 4 -e 1e-7 train model"):
        expected = tool(line)
        assert_reads_alike(ours(line), expected)
    line = "svm-predict test model out"
    assert ours(line) == tool(line)
    right = int(re.findall(r"\((\d+)/", tool(line))[0])
    assert json.loads(ours("evaluate model test --json"))["accuracy"] == right / 300
    assert "ignored" not in ours.err


@pytest.mark.parametrize("labels", [[4], [-1, 1], [1, 0]])
def test_the_order_of_labels(ours, labels):
    write_data("train", sample(30, 2)[0], np.resize(labels, 30))
    assert_reads_alike(ours("svm-train -e 1e-7 train model"), tool("svm-train -e 1e-7 train peer"))
    assert (
        len({re.findall("label.*", Path(name).read_text())[0] for name in ("model", "peer")}) == 1
    )
    assert ours("svm-predict train model out") == tool("svm-predict train model out")


@pytest.mark.parametrize("options", ["", "-l 0", "-l -3 -u 0.5 -y -1 2"])
def test_scaling_is_libsvms_byte_for_byte(ours, options):
    X, y = sample(60, 0, width=7)
    X[:, 1], X[:, 2], X[:, 3], X[:, 4] = 0, 5, X[:, 3] > 0, X[:, 4] * 1e-7 + 1
    write_data("train", X, y)
    assert ours(f"svm-scale {options} -s ours train") == tool(
        f"svm-scale {options} -s theirs train"
    )
    assert Path("ours").read_text() == Path("theirs").read_text()
    for width in (4, 9):
        write_data("test", *sample(40, 0, seed=1, width=width))
        assert ours("svm-scale -r theirs test") == tool("svm-scale -r theirs test")
        assert "no range for feature 2, 3" in ours.err


@pytest.mark.parametrize(("training", "base"), [("svm", 1), ("svm", 0), ("liblinear", 1)])
def test_the_other_commands_read_these_files(ours, training, base):
    write_data("train", *sample(120, 3), base=base)
    queries, truth = sample(100, 3, seed=1, width=7)
    queries[:, 0] *= base
    write_data("test", queries, truth, base=base)
    tool(f"{training}-train train model")
    expected = their_predictions(f"{training}-predict")
    assert list(map(float, ours("predict model test").split()[1:])) == expected.tolist()
    assert json.loads(ours("evaluate model test --json"))["accuracy"] == (expected == truth).mean()
    assert json.loads(ours("inspect model --json"))["classes"] == ["7", "-2", "30"]
    assert ("c_svc" if training == "svm" else "L2R_L2LOSS_SVC_DUAL") in ours("inspect model")
    ours(f"export model --to {'libsvm' if training == 'svm' else training} -o again")
    assert their_predictions(f"{training}-predict", "again").tolist() == expected.tolist()


def test_predict_takes_a_one_class_model(ours):
    write_samples(2)
    tool("svm-train -s 2 train model")
    expected = their_predictions("svm-predict").tolist()
    assert list(map(int, ours("predict model test").split()[1:])) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("svm-train", "Usage: widemargin svm-train"),
        ("svm-train -z 1 train", "Unknown option: -z"),
        ("svm-train -c 0 train", "-c takes a number above 0"),
        ("svm-train -s 5 train", "-s takes a whole number from 0 to 4"),
        ("svm-train train -g", "-g takes"),
        ("svm-train train train", "would overwrite"),
        ("svm-train train", "For regression, use -s 3"),
        ("svm-train -s 3 -t 4 train", "0:sample_serial_number"),
        ("svm-predict test train out", "not a LIBSVM model"),
        ("svm-predict test absent out", "Cannot read absent"),
        ("svm-scale -l 1 train", "lower limit"),
        ("svm-scale -s a -r b train", "not both"),
        ("svm-scale -r test train", "line 1: expected a line with only x"),
        ("export train --to pmml -o out", "--to must be one of"),
    ],
)
def test_bad_input(ours, line, message):
    write_samples(0)
    assert ours(line, code=2) == ""
    assert message in ours.err
    assert sorted(path.name for path in Path().iterdir()) == ["test", "train"]


def test_predicting_and_scaling_start_without_scikit_learn():
    modules = "cli.main", "compat.predicting", "compat.scaling"
    code = (
        f"import sys, widemargin.{', widemargin.'.join(modules)}; print('sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
