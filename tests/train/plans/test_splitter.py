import numpy as np
import pytest

from widemargin.train.examples import Examples
from widemargin.train.plans.splitter import Splitter

RANDOM = np.random.default_rng(0)
Y = RANDOM.choice(3, 600, p=[0.7, 0.2, 0.1])
GROUPS = RANDOM.geometric(0.05, 600)
TIMES = RANDOM.integers(0, 40, 600)


def folds_of(size=600, y=Y, **rules):
    split = Splitter(Examples("data", None, y, "classify", **rules), 5, seed=0).split(size)
    return [(split.rows[fold.train], split.rows[fold.scored[0]]) for fold in split.folds]


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_every_row_is_held_out_once(groups):
    folds = folds_of(groups=groups)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(600))
    assert all(sorted([*train, *test]) == list(range(600)) for train, test in folds)
    assert all(90 < len(test) < 150 for _, test in folds)


def test_each_class_has_its_share_in_a_sample():
    counts = np.array([np.bincount(Y[test]) for _, test in folds_of(size=300)])
    assert np.abs(counts - np.bincount(Y) / 10).max() <= 1


@pytest.mark.parametrize("size", [200, 600])
@pytest.mark.parametrize("rules", [["groups"], ["times"], ["groups", "times"]], ids="+".join)
def test_no_fold_sees_its_groups_or_its_future(size, rules):
    folds = folds_of(size, **{name: {"groups": GROUPS, "times": TIMES}[name] for name in rules})
    assert len(folds) == 5
    for train, test in folds:
        assert "groups" not in rules or not set(GROUPS[train]) & set(GROUPS[test])
        assert "times" not in rules or TIMES[train].max() < TIMES[test].min()


def test_a_fold_that_could_learn_one_class_only_is_left_out():
    y = (np.arange(600) >= 250).astype(int)
    folds = folds_of(y=y, times=np.arange(600))
    assert [len(train) for train, _ in folds] == [300, 400, 500]


@pytest.mark.parametrize(
    "rules", [{}, {"groups": GROUPS}, {"times": TIMES}], ids=["alone", "groups", "times"]
)
def test_no_fold_is_tested_on_a_copy_of_what_it_learned(rules):
    copies = np.arange(600) % 200
    folds = folds_of(y=Y[copies], copies=copies, **rules)
    assert len(folds) == 5
    assert not any(set(copies[train]) & set(copies[test]) for train, test in folds)


def test_a_class_of_one_row_and_its_copies_is_never_held_out():
    copies = np.arange(600) % 200
    y = np.where(copies == 7, 3, Y[copies])
    assert all((y[train] == 3).sum() == 3 for train, _ in folds_of(y=y, copies=copies))


def test_groups_that_seldom_recur_cost_a_series_few_of_its_rows():
    folds = folds_of(groups=np.arange(600) % 590, times=np.arange(600))
    assert sum(len(test) for _, test in folds) >= 490
    assert len(folds[-1][0]) >= 490
