import numpy as np
import pytest

from tests import oracles
from widemargin.readers.dataset import Dataset
from widemargin.report.summary import summary_of
from widemargin.train import workload
from widemargin.train.request import Request
from widemargin.train.training import train

X, CLASSES = oracles.noisy_classes(400, 3)
GIVEN = {"kernel": "rbf", "gamma": 0.3}


@pytest.fixture(autouse=True)
def _a_slow_machine(monkeypatch):
    """On which a few hundred rows take minutes."""
    monkeypatch.setattr(workload, "FEWEST_ROWS", 100)
    monkeypatch.setattr(workload, "_PILOT_ROWS", (50, 100))
    monkeypatch.setattr(workload, "_COUNTS", (20, 10))
    monkeypatch.setattr(workload, "_SECONDS", 2e-3)


def trained(model="svm", y=CLASSES, time_limit=60, **parameters):
    request = Request.of(model=model, parameters=GIVEN | parameters, time_limit=time_limit, cv=2)
    result = train(Dataset("rows", X, y.astype(np.float64), 1, {}), request)
    return result.pipeline[-1], dict(summary_of(result, request))


@pytest.mark.parametrize(("model", "y"), [("svm", CLASSES), ("kernel-ridge", np.sin(X[:, 0]))])
def test_a_fit_that_would_pass_the_limit_goes_on_landmarks_and_says_so(model, y):
    fitted, summary = trained(model, y)
    assert fitted.certificate_.problem == "landmarks"
    assert summary["Landmarks"].startswith(f"fitted on {fitted.n_landmarks}, ")
    assert "on the landmarks" in summary["Certificate"]
    assert "n_landmarks" not in summary["Model"].partition("not tuned")[2]


@pytest.mark.parametrize("options", [{"time_limit": 1e5}, {"C": 1.0}, {"n_landmarks": None}])
def test_it_stays_exact_with_time_enough_or_nothing_to_tune_or_when_told(options):
    fitted, summary = trained(**options)
    assert fitted.certificate_.problem == "exact"
    assert "Landmarks" not in summary


def test_a_number_of_landmarks_that_is_given_is_kept():
    assert trained(n_landmarks=33)[0].n_support_.sum() == 33
