import csv
import io
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from sklearn import linear_model, metrics, svm
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import widemargin as wm
from widemargin.cli.main import main
from widemargin.inference import applying
from widemargin.train import training

X, Y = load_iris(return_X_y=True)
SPELLED = np.array(["-1", "+1", "007"])


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def cells(self):
        assert self.code == 0, self.err
        header, *rows = csv.reader(io.StringIO(self.out))
        assert header == ["prediction"]
        return [cell for (cell,) in rows]


def write(name, X, labels, base=1):
    cells = ([f"{i}:{value}" for i, value in enumerate(row, base) if value] for row in X.tolist())
    lines = (" ".join([label, *row]) + "\n" for label, row in zip(labels, cells, strict=True))
    Path(name).write_text("".join(lines))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that holds iris as the files `train` and `test`."""
    monkeypatch.chdir(tmp_path)
    write("train", X[::2], SPELLED[Y[::2]])
    write("test", X[1::2], SPELLED[Y[1::2]])

    def run(line, *more):
        with pytest.raises(SystemExit) as exit:
            main([*line.split(), *more])
        return Result(exit.value.code, *capsys.readouterr())

    return run


def test_train_predict_and_evaluate_agree_with_libsvm(run, monkeypatch):
    monkeypatch.setattr(applying, "_BATCH_ROWS", 20)
    peer = make_pipeline(MinMaxScaler((-1, 1)), svm.SVC(C=2, gamma=0.25, break_ties=True))
    expected = peer.fit(X[::2], Y[::2]).predict(X[1::2])
    summary = run("train train --scale minmax --kernel rbf -C 2 --gamma 0.25")
    assert (summary.code, summary.err) == (0, "")
    assert "dual objective" in summary.out
    assert "widemargin evaluate model.wm" in summary.out
    assert run("predict model.wm test").cells == SPELLED[expected].tolist()
    figures = run("evaluate model.wm test --json").json
    more = {"f1_macro", "precision", "recall", "roc_auc", "average_precision"}
    assert list(figures["recall"]) == ["-1", "+1", "007"]
    assert {name: figures[name] for name in figures.keys() - more} == {
        "n": 75,
        "accuracy": metrics.accuracy_score(Y[1::2], expected),
        "balanced_accuracy": pytest.approx(metrics.balanced_accuracy_score(Y[1::2], expected)),
        "labels": ["-1", "+1", "007"],
        "confusion": metrics.confusion_matrix(Y[1::2], expected).tolist(),
    }
    assert f"({np.sum(expected == Y[1::2])} of 75)" in run("evaluate model.wm test").out
    assert wm.load("model.wm").predict(X[1::2]).tolist() == [[-1, 1, 7][i] for i in expected]


def test_json_carries_the_certificate_and_the_parameters(run):
    line = "train train --json -C 1 --gamma scale --scale none"
    trained = run(f"{line} --param class_weight={{7:2}} --param tol=1e-5").json
    direct = wm.SVC(class_weight={2: 2}, tol=1e-5).fit(X[::2], Y[::2])
    assert trained["certificate"]["dual"] == pytest.approx(direct.certificate_.dual)
    assert trained["defaults"] == ["kernel"]
    assert trained["tuning"] is None
    assert run("inspect model.wm --json").json.items() <= trained.items()
    assert "class_weight={7: 2}" in run("inspect model.wm").out


@pytest.mark.parametrize(
    ("options", "peer"),
    [
        ("linear -C 0.5", svm.LinearSVC(C=0.5, tol=1e-8)),
        ("logistic -C 3", linear_model.LogisticRegression(C=3, tol=1e-8)),
        ("ridge --param alpha=2", linear_model.RidgeClassifier(2)),
    ],
)
def test_the_linear_families_agree_with_scikit_learn(run, options, peer):
    peer = make_pipeline(StandardScaler(), peer).fit(X[::2], Y[::2])
    trained = run(f"train train --json --param tol=1e-10 --model {options}").json
    assert trained["model"] == type(peer[-1]).__name__
    assert (trained["n_support"], trained["n_weights"]) == (None, 12)
    assert trained["certificate"]["converged"]
    assert run("inspect model.wm --json").json.items() <= trained.items()
    assert run("predict model.wm test").cells == SPELLED[peer.predict(X[1::2])].tolist()


def test_the_summary_counts_the_weights_that_an_l1_penalty_removes(run):
    summary = run("train train --model linear -C 0.05 --param penalty=l1").out
    zeros = np.sum(wm.load("model.wm")[-1].coef_ == 0)
    assert f"12, with {zeros} at zero" in summary
    assert "LinearSVC, penalty=l1, loss=squared_hinge, C=0.05" in run("inspect model.wm").out


def test_maps_and_streamed_models_work_on_the_command_line(run):
    y = SPELLED[Y].astype(int)
    model = make_pipeline(wm.maps.HomogeneousKernelMap(), wm.SGDClassifier(random_state=0))
    wm.save(model.fit(X, y), "model.wm")
    assert list(map(int, run("predict model.wm test").cells)) == model.predict(X[1::2]).tolist()
    assert "HomogeneousKernelMap, SGDClassifier" in run("inspect model.wm").out
    wm.save(wm.RidgeClassifier().fit(X, np.eye(3)[Y]), "model.wm")
    assert "several labels" in run("predict model.wm test").err


def test_the_same_data_gives_the_same_file_on_any_number_of_threads(run):
    assert run("train train -o a --jobs 1").code == run("train train -o b --jobs 2").code == 0
    assert Path("a").read_bytes() == Path("b").read_bytes()


@pytest.mark.parametrize("scale", ["none", "minmax", "standard", "maxabs"])
def test_a_test_file_keeps_the_training_files_columns(run, scale):
    write("train", X, SPELLED[Y], base=0)
    run(f"train train --scale {scale}")
    for keep in ([0, 1, 1, 1], [1, 1, 1, 0]):
        expected = wm.load("model.wm").predict(X * keep).tolist()
        for queries in (X * keep, np.column_stack([X * keep, 50 * X[:, 0]])):
            write("test", queries, [""] * len(X), base=0)
            assert list(map(int, run("predict model.wm test").cells)) == expected


def test_a_model_from_python_works_on_the_command_line(run):
    model = make_pipeline(StandardScaler(), PCA(2), wm.SVC()).fit(X, np.array([-1.0, 1, 7])[Y])
    wm.save(model, "model.wm")
    assert list(map(float, run("predict model.wm test").cells)) == model.predict(X[1::2]).tolist()
    accuracy = model.score(X[1::2], SPELLED[Y[1::2]].astype(float))
    assert run("evaluate model.wm test --json").json["accuracy"] == accuracy
    assert "StandardScaler, PCA, SVC" in run("inspect model.wm").out
    wm.save(model[:-1], "model.wm")
    assert "not a classifier" in run("predict model.wm test").err


def test_labels_stay_text_in_spreadsheets_and_terminals(run):
    labels = ["=1+1", "-1", "+2.5e3", "-x", " @a", 'a,"b"\nc', "\x1b[31m[red]"]
    np.savez("odd.npz", X=np.eye(7), y=labels)
    shown = [run("train odd.npz"), run("inspect model.wm"), run("evaluate model.wm odd.npz")]
    assert all(r"\x1b[31m[red]" in result.out and "\x1b" not in result.out for result in shown)
    result = run("predict model.wm odd.npz")
    assert result.cells == ["'=1+1", "-1", "+2.5e3", "'-x", "' @a", *labels[5:]]
    assert "apostrophe" in result.err
    assert run("predict model.wm odd.npz -o out.jsonl").out == ""
    lines = Path("out.jsonl").read_text().splitlines()
    assert [json.loads(line) for line in lines] == [{"prediction": label} for label in labels]


@pytest.mark.parametrize(
    ("labels", "values"), [(["-1", "1"], [-1, 1]), (["-1", "+1"], ["-1", "+1"])]
)
def test_json_lines_use_numbers_where_that_keeps_the_spelling(run, labels, values):
    write("two", np.eye(2), labels)
    run("train two")
    run("predict model.wm two -o out.jsonl")
    lines = Path("out.jsonl").read_text().splitlines()
    assert [json.loads(line)["prediction"] for line in lines] == values


def test_unknown_labels_are_named_and_can_be_mapped(run):
    run("train train")
    clean = run("evaluate model.wm test --json").json
    write("other", X[1::2], np.array(["1", "-1.0", "5"])[Y[1::2]])
    swap = "evaluate model.wm other --json --map-label -1 1 --map-label +1 -1"
    partly = run(swap)
    assert "never saw: '5'" in partly.err
    assert (partly.json["labels"][-1], partly.json["n"]) == ("5", 75)
    assert partly.json["accuracy"] <= 2 / 3
    assert run(f"{swap} --map-label 5 7").json == clean
    write("other", X, ["9"] * len(X))
    assert run("evaluate model.wm other").code == 2


def test_many_classes_get_a_short_report(run):
    write("many", np.eye(30), map(str, range(30)))
    assert "30: 0, 1, 2" in run("train many").out
    report = run("evaluate model.wm many").out
    assert "lowest recall" in report
    assert len(report.splitlines()) < 20


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train absent", "Cannot read absent"),
        ("train bad", "bad, line 2"),
        ("train fractions --task classify", "row 1 has the label 0.5"),
        ("train one", "one class"),
        ("train bad -o absent/model.wm", "folder does not exist"),
        ("train train -o ./train", "overwrite an input"),
        ("train train -C -1", "C must be"),
        ("train train -C many", "-C"),
        ("train train --gamma wide", "gamma"),
        ("train train --kernel gauss", "'rbf'"),
        ("train train --kernel intersection --scale minmax", "negative"),
        ("train train --scale big", "--scale must be"),
        ("train train --model nonesuch", "--model must be"),
        ("train train --model linear --kernel rbf", "goes with --model svm"),
        ("train train --model ridge -C 1", "--param alpha="),
        ("train train --model linear -C inf", "separa"),
        ("train train --param degre=2", "Did you mean degree?"),
        ("train train --param degree", "NAME=VALUE"),
        ("train train -C 1 --param C=2", "twice"),
        ("train train --metric rmse", "does not go with --task classify"),
        ("train train --metric speed", "--metric must be"),
        ("train train --cv 1", "--cv"),
        ("train train --time-limit nan", "--time-limit"),
        ("train train --param epsilon=1", "--task regress"),
        ("train fractions --model logistic", "only classifies"),
        ("train train --jobs 0", "--jobs"),
        ("train model.wm -o other.wm", "it is a model"),
        ("predict test model.wm", "not a widemargin model"),
        ("predict model.wm narrow.npz", "2 features, but the model was trained on 4"),
        ("predict model.wm test -o out.xlsx", ".csv, .jsonl or .parquet"),
        ("evaluate model.wm test --map-label 1", "OLD NEW"),
        ("inspect cut.wm", "cut short"),
        ("inspect absent.wm", "No such file"),
    ],
)
def test_bad_input_gets_a_short_message_and_exit_code_2(run, line, cause):
    run("train train -C 1 --gamma 1")
    model = Path("model.wm").read_bytes()
    Path("cut.wm").write_bytes(model[:-200])
    for name, text in {
        "bad": "1 1:1\n2 1:x",
        "fractions": "0.5 1:1\n1 1:2",
        "one": "1 1:1",
    }.items():
        Path(name).write_text(text)
    np.savez("narrow.npz", X=X[:, :2])
    result = run(line)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err
    assert len(result.err.splitlines()) <= 5
    assert Path("model.wm").read_bytes() == model


@pytest.mark.parametrize(("failure", "code"), [(KeyboardInterrupt, 130), (RuntimeError, 1)])
def test_other_exits_show_no_traceback(run, monkeypatch, failure, code):
    def fail(*args, **options):
        raise failure

    monkeypatch.setattr(training, "train", fail)
    result = run("train train")
    assert (result.code, Path("model.wm").exists()) == (code, False)
    assert len(result.err.splitlines()) <= 1


def test_the_summary_says_what_was_tuned(run):
    trained = run("train train --json --cv 3 --metric f1_macro -C 3").json
    tuning = trained["tuning"]
    assert (tuning["folds"], tuning["metric"], tuning["limit_reached"]) == (3, "f1_macro", False)
    assert tuning["chosen"] == {"gamma": trained["parameters"]["gamma"]}
    assert trained["parameters"]["C"] == 3
    assert "5-fold cross-validation on all 75 rows" in run("train train").out


def test_the_final_fit_finishes_whatever_the_time_limit(run):
    result = run("train train --json --time-limit 0")
    assert "tuning stopped at --time-limit" in result.err
    assert result.json["tuning"]["limit_reached"]
    assert result.json["certificate"]["converged"]


def test_regression_from_training_to_evaluation(run):
    write("train", X[::2, :3], map(str, X[::2, 3]))
    write("test", X[1::2, :3], map(str, X[1::2, 3]))
    assert "regress (chosen from the labels" in run("train train").out
    truth, expected = X[1::2, 3], wm.load("model.wm").predict(X[1::2, :3])
    assert list(map(float, run("predict model.wm test").cells)) == pytest.approx(expected)
    run("predict model.wm test -o out.jsonl")
    lines = Path("out.jsonl").read_text().splitlines()
    assert [json.loads(line)["prediction"] for line in lines] == pytest.approx(expected)
    assert run("evaluate model.wm test --json").json == pytest.approx(
        {
            "n": 75,
            "rmse": metrics.root_mean_squared_error(truth, expected),
            "mae": metrics.mean_absolute_error(truth, expected),
            "r2": metrics.r2_score(truth, expected),
        }
    )
    assert "RMSE" in run("evaluate model.wm test").out
    assert "SVR, kernel=rbf" in run("inspect model.wm").out
    assert "is a regressor" in run("evaluate model.wm test --map-label 1 2").err


def test_a_saved_search_works_on_the_command_line(run):
    search = wm.GridSearchCV(wm.SVC(), {"C": [3, 5]}).fit(X, np.array([-1, 1, 7])[Y])
    wm.save(search, "model.wm")
    assert list(map(int, run("predict model.wm test").cells)) == search.predict(X[1::2]).tolist()
    assert f"C={search.best_params_['C']}" in run("inspect model.wm").out


def test_a_parameter_with_no_effect_is_pointed_out(run):
    assert "has no gamma" in run("train train --kernel linear --gamma 2").err


@pytest.mark.parametrize("arguments", ["--help", "train --help", "--version"])
def test_help_loads_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "widemargin", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in result.stderr.splitlines()}
    assert "widemargin" in result.stdout
    assert "typer" in loaded
    assert not loaded & {"numba", "numpy", "scipy", "sklearn"}
