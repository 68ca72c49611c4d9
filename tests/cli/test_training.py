"""`train` and `compare` on tables."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widemargin as wm
from tests import penguins
from tests.cli.test_commands import Result
from tests.train.test_rare_classes import cases
from widemargin.cli.main import main
from widemargin.train import comparing
from widemargin.train.blending import library
from widemargin.train.families import FAMILIES
from widemargin.train.tuning import cross_validation

FRAME = pd.read_csv(penguins.PATH)
QUICK = "--model ridge --param alpha=1"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder with the penguins as `data`, and any other frames or texts."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, **files):
        for name, content in {"data": FRAME, **files}.items():
            Path(name).write_text(
                content if isinstance(content, str) else content.to_csv(index=False)
            )
        with pytest.raises(SystemExit) as exit:
            main([*line.split(), *more])
        return Result(exit.value.code, *capsys.readouterr())

    return run


def test_the_summary_tells_the_whole_story(run):
    data = FRAME.assign(tag=[f"P{i}" for i in FRAME.index], ocean="Southern", note="x")
    data.loc[:3, "species"] = ["", "?", "", "N/A"]
    result = run("train data --target Species --ignore note --cv 3", data=data)
    facts = dict(line.split("  ", 1) for line in result.out.splitlines())
    facts = {name: text.strip() for name, text in facts.items()}
    assert (facts["Data"], facts["Skipped"]) == ("data: 340 rows", "rows: 4 without a label")
    assert facts["Set aside"] == "tag (identifier); ocean (constant)"
    assert ("Also tried" in facts) != ("Members" in facts and "Best single" in facts)
    assert float(facts["Score"].split()[1].rstrip("%")) > 97
    assert facts["Baseline"].startswith("accuracy 43.5")
    assert facts["Next"].startswith("widemargin predict model.wm")
    assert run("evaluate model.wm data --json").json["accuracy"] > 0.98
    assert "island, sex" in run("inspect model.wm").out


def test_the_command_and_the_estimator_give_one_model(run):
    run("train data --target body_mass_g --model boost --seed 3 --cv 2 --jobs 2")
    auto = wm.AutoRegressor("boost", target="body_mass_g", random_state=3, cv=2, n_jobs=1)
    with pytest.warns(UserWarning, match="Skipped 2 rows"):
        auto.fit(FRAME)
    assert wm.load("model.wm").predict(FRAME).tolist() == auto.predict(FRAME).tolist()


def test_without_a_target_the_last_column_is_named(run):
    assert "year (the last column" in run(f"train data {QUICK}").out


@pytest.mark.parametrize(
    ("labels", "options", "classes", "is_asked"),
    [
        (["007", "1.10", "NA"], "", ["007", "1.10", "NA"], True),
        (["EU", "AS", "NA"], "--unlabelled NA", ["AS", "EU"], False),
        (["1.10", "1.1", "2.5"], "", ["1.1", "1.10", "2.5"], False),
        (["mild", "None", "None"], "", ["None", "mild"], True),
        (["1", "0", "NA"], "", ["0", "1"], False),
        (["10", "9", "-1"], "", ["-1", "9", "10"], False),
        (["yes", "Yes", "no"], "", ["Yes", "no", "yes"], True),
    ],
)
def test_labels_stay_as_written_or_are_asked_about(run, labels, options, classes, is_asked):
    names = dict(zip(FRAME.species.unique(), labels, strict=True))
    data = FRAME.assign(species=FRAME.species.map(names))
    result = run(f"train data --target species --json {QUICK} {options}", data=data)
    questions = [line for line in result.err.splitlines() if "gives the answer" not in line]
    assert (result.json["classes"], bool(questions)) == (classes, is_asked)
    assert sorted(set(run("predict model.wm data").cells)) == sorted(classes)


@pytest.mark.parametrize("target", ["body_mass_g", "year"])
def test_evaluate_skips_the_marks_that_training_skipped(run, target):
    data = FRAME.dropna()
    data.loc[data.index[:7], target] = -999
    line = f"train data --target {target} --json {QUICK} --unlabelled -999"
    assert run(line, data=data).json["skipped"] == {"without a label": 7}
    assert run("evaluate model.wm data --json", data=data).json["n_unlabelled"] == 7


@pytest.mark.parametrize("flag", ["--group", "--time-order"])
def test_folds_that_respect_visits_find_nothing_to_learn_from_them(run, flag):
    random = np.random.default_rng(0)
    visit = np.arange(700) // 5
    looks = random.normal(size=(140, 3))[visit] + 0.01 * random.normal(size=(700, 3))
    data = pd.DataFrame(looks, columns=list("abc")).assign(
        visit=visit, y=random.integers(0, 2, 140)[visit]
    )
    line = "train data --model knn --json"
    assert run(f"{line} --ignore visit", data=data).json["cross_validation"]["score"] > 0.95
    honest = run(f"{line} {flag} visit", data=data).json
    assert honest["cross_validation"]["score"] < 0.65
    assert honest["set_aside"] == {"visit": flag}


def test_weights_count_as_repeats_whatever_their_unit(run):
    data = FRAME.dropna().iloc[:, 2:6]
    times = np.arange(len(data)) % 3
    line = "train data --model ridge --param alpha=1e-9 --task regress"
    result = run(f"{line} --weight w --target body_mass_g", data=data.assign(w=1e6 * times))
    assert "111 with weight 0" in result.out
    run(f"{line} -o repeated.wm", data=data.loc[data.index.repeat(times)])
    found, expected = (wm.load(name).predict(data) for name in ("model.wm", "repeated.wm"))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_type_that_is_given_wins(run):
    facts = run(f"train data --target species --type year=category --json {QUICK}").json
    assert facts["columns"]["year"] == "category"
    assert "year = 2008" in wm.load("model.wm")[0].get_feature_names_out()


@pytest.mark.parametrize("model", ["svm -C 1", "bayes", "tree", "forest", "boost", "mlp"])
def test_costs_are_tuned_for_and_kept(run, model):
    data = FRAME.dropna()[["bill_depth_mm", "sex"]]
    costs = "truth,male,female\nfemale,2,0\nmale,0,1\n"
    line = f"train data --costs costs --json --cv 2 --time-limit 0.5 --model {model}"
    trained = run(line, data=data, costs=costs).json
    assert (trained["tuning"]["metric"], trained["costs"]) == ("mean_cost", [[0, 2], [1, 0]])
    fitted = wm.load("model.wm")
    assert ((fitted.predict(data) == "male") == (fitted.predict_proba(data)[:, 1] > 2 / 3)).all()
    assert run("evaluate model.wm data --json", data=data).json["mean_cost"] < 0.48


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--target specis", "Is it 'species'?"),
        ("--target species --task regress", "regression needs numbers"),
        ("--target bill_length_mm --probability", "--task classify"),
        ("--target species --weight island", "needs numbers"),
        ("--target species --weight body_mass_g", "line 5 has no number"),
        ("--target species --group species", "is the target"),
        ("--target species --time-order sex", "needs dates or numbers"),
        ("--target species --type island=number", "cannot have the type"),
        ("--target species --type island", "NAME=VALUE"),
        ("--target species --model ridge --probability", "gives no probabilities"),
        ("--target species --model knn --weight year", "takes no weights"),
        ("--target species --metric mean_cost", "--costs"),
        ("--target species --costs costs", "no row for the class 'Gentoo'"),
        ("--target species --kernel precomputed", "needs a matrix"),
    ],
)
def test_bad_options_are_named(run, options, cause):
    costs = "x,Adelie,Chinstrap,Gentoo\nAdelie,0,1,1\nChinstrap,1,0,1\n"
    result = run(f"train data {options}", costs=costs)
    assert (result.code, result.out, Path("model.wm").exists()) == (2, "", False)
    assert cause in result.err


@pytest.mark.parametrize(
    ("options", "owner", "method", "best"),
    [
        ("--model svm", cross_validation.CrossValidation, "scores", "SVC"),
        ("", library.Library, "_fit_folds", "LogisticRegression"),
    ],
)
def test_after_ctrl_c_it_says_what_is_kept(run, monkeypatch, options, owner, method, best):
    calls, real = [], getattr(owner, method)

    def impatient(*arguments):
        if calls:
            raise KeyboardInterrupt
        calls.append(real(*arguments))
        return calls[0]

    with monkeypatch.context() as patch:
        patch.setattr(owner, method, impatient)
        result = run(f"train data --target species -o old {options}", old="earlier")
    assert (result.code, Path("old").read_text()) == (130, "earlier")
    assert "old is kept as it was" in result.err
    again = run("train data --target species --json", *result.err.split("add:")[1].split()).json
    assert (again["model"], again["tuning"]) == (best, None)


def test_a_full_disk_leaves_the_earlier_model(run, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    result = run(f"train data -o old {QUICK}", old="earlier")
    assert (result.code, Path("old").read_text()) == (1, "earlier")
    assert sorted(path.name for path in Path().iterdir()) == ["data", "old"]


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_a_kill_during_the_save_leaves_the_earlier_model(tmp_path):
    (tmp_path / "old").write_text("earlier")
    script = (
        "import os, sys; from widemargin.cli.main import main;"
        "os.fsync = lambda _: os.kill(os.getpid(), 9); main(sys.argv[1:])"
    )
    line = ["train", str(penguins.PATH), "-o", str(tmp_path / "old"), *QUICK.split()]
    assert subprocess.run([sys.executable, "-c", script, *line]).returncode == -signal.SIGKILL
    assert (tmp_path / "old").read_text() == "earlier"


def test_compare_ranks_every_family_on_the_same_folds(run):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(200, 2)), columns=["a", "b"])
    data["y"] = np.where(data.a * data.b > 0, "same", "other")
    models = run("compare data --json --cv 4 --time-limit 3", data=data).json["models"]
    assert {entry["model"] for entry in models} == set(FAMILIES)
    assert len({entry["baseline"] for entry in models}) == 1
    assert [m["score"] for m in models] == sorted((m["score"] for m in models), reverse=True)
    hopeless = {m["model"] for m in models if not m["within_noise"]}
    assert {"linear", "logistic", "ridge"} <= hopeless
    assert "svm" not in hopeless


def test_compare_says_why_a_family_is_left_out(run):
    out = run("compare data --target species --weight year --model knn --model ridge").out
    assert "knn: --model knn takes no weights" in out
    assert "--model ridge" in out.splitlines()[-1]


def test_noise_is_judged_by_the_corrected_t_test():
    gaps = np.array([-2, -1, 0, 1, 2]) / np.sqrt(2.5)  # a standard deviation of 1
    edge = 2.776 * np.sqrt(1 / 5 + 1 / 4)
    assert comparing.within_noise(gaps + 0.99 * edge, np.zeros(5))
    assert not comparing.within_noise(gaps + 1.01 * edge, np.zeros(5))


def test_a_threshold_holds_in_every_command_until_costs_or_priors_replace_it(run):
    X, y = cases(1000)
    data = pd.DataFrame(X, columns=list("abcd")).assign(ill=np.where(y, "yes", "no"))
    trained = run("train ill --model logistic --report page.html --json", ill=data).json
    folds = trained["cross_validation"]
    assert (trained["tuning"]["metric"], folds["split"]) == ("log_loss", "shuffled")
    assert min(folds["recall"]["yes"], folds["precision"]["yes"], folds["roc_auc"] - 0.5) > 0.15
    flagged = wm.load("model.wm").predict_proba(data)[:, 1] > trained["threshold"]
    assert run("predict model.wm ill").cells == np.where(flagged, "yes", "no").tolist()
    assert run("evaluate model.wm ill --json").json["recall"]["yes"] == flagged[y].mean()
    assert "Threshold" in run("inspect model.wm").out
    shares = "no,0.999\nyes,0.001\n"
    assert set(run("predict model.wm ill --priors shares", shares=shares).cells) == {"no"}


def test_families_are_compared_by_ranking_where_accuracy_would_tie(run):
    X, y = cases(600)
    found = run(
        "compare ill --model ridge --model svm --cv 3 --json", ill=pd.DataFrame(X).assign(y=y)
    )
    assert found.json["metric"] == "roc_auc"
    assert min(model["score"] for model in found.json["models"]) > 0.65
