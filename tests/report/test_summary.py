import dataclasses

import pytest

import widemargin as wm
from tests.auto.test_decisions import customers
from widemargin.report.summary import summary_of


@pytest.fixture
def train(monkeypatch):
    """Gives the result of a fit, and its request."""
    kept = []
    monkeypatch.setattr(wm.AutoClassifier, "_keep", lambda self, *both: kept.extend(both))

    def train(**options):
        wm.AutoClassifier("logistic", cv=3, **options).fit(*customers(200, 0)[:2])
        return kept

    return train


def test_a_lone_fold_claims_no_spread(train):
    trained, request = train()
    assert "+/-" in dict(summary_of(trained, request))["Score"]
    lone = dataclasses.replace(trained.assessment, scores=trained.assessment.scores[:1])
    score = dict(summary_of(trained._replace(assessment=lone), request))["Score"]
    assert "+/-" not in score
    assert "by one fold" in score


@pytest.mark.parametrize(("options", "is_scored"), [({}, True), ({"recall": 0.9}, False)])
def test_a_single_model_is_not_set_against_a_score_at_another_threshold(train, options, is_scored):
    trained, request = train(**options)
    tuning = dataclasses.replace(trained.tuning, best_single=("boost", 0.95))
    line = dict(summary_of(trained._replace(tuning=tuning), request))["Best single"]
    assert ("95.00%" in line) == is_scored
