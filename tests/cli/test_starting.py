import subprocess
import sys
from pathlib import Path

import pytest

from widemargin.cli.main import main
from widemargin.warmup import jobs

PATH = Path(__file__).parents[2] / "examples" / "penguins.csv"


def succeeds(*arguments):
    with pytest.raises(SystemExit) as exit:
        main(list(map(str, arguments)))
    return exit.value.code == 0


@pytest.mark.parametrize(
    ("model", "unused"),
    [
        ("logistic", ["solvers.trees", "solvers.kernel", "solvers.gram"]),
        ("tree", ["solvers.linear", "solvers.kernel", "solvers.gram"]),
    ],
)
def test_predict_imports_only_what_its_model_needs(tmp_path, model, unused):
    file = tmp_path / "model.wm"
    assert succeeds("train", PATH, "--target", "species", "--model", model, "--cv", 2, "-o", file)
    command = [sys.executable, "-X", "importtime", "-m", "widemargin", "predict", file, PATH]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "Adelie" in result.stdout
    assert "widemargin.inference.applying" in loaded
    own = [*unused, "storage.libsvm", "storage.export", "vision", "plot", "train.training"]
    others = {"pandas.core", "PIL", "matplotlib", "sklearn.model_selection"}
    assert not loaded & {*others, *(f"widemargin.{name}" for name in own)}


def test_warmup_runs_each_job_once(monkeypatch):
    ran = []
    monkeypatch.setattr(jobs, "run", ran.append)
    assert succeeds("warmup", "--all", "--jobs", 1)
    assert sorted(ran) == sorted([*jobs.COMMON, *jobs.RARER])


@pytest.mark.parametrize("job", ["rbf kernel", "svmlight files", "feature maps", "images"])
def test_a_job_runs_in_silence(job, capsys):
    jobs.run(job)
    assert capsys.readouterr() == ("", "")
