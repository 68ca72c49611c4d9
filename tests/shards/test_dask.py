"""Dask, on one cluster of two worker processes on loopback."""

import os
import pickle
import socket
import zipfile

import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.base import clone
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.shards.cases import MODELS, TARGETS, WEIGHTS, X, assert_same_fit
from widemargin.cli.main import main
from widemargin.runtime import cluster
from widemargin.search.candidates import Candidates
from widemargin.search.spreading import units_of
from widemargin.solvers.sharded.sources import OnCluster

ROWS = da.from_array(X, chunks=(400, 4))
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(label=TARGETS["two"])


@pytest.fixture(scope="module")
def client():
    with cluster.local_cluster(2) as own, distributed.Client(own, set_as_default=False) as client:
        yield client


@pytest.fixture
def current(client):
    with client.as_current():
        yield client


def tasks_run(client):
    return client.cluster.scheduler.n_tasks


def test_a_local_cluster_listens_on_loopback_only(client):
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    listening = [c.laddr for p in processes for c in p.net_connections() if c.status == "LISTEN"]
    assert {address.ip for address in listening} == {"127.0.0.1"}
    assert "bokeh" not in str(client.cluster.scheduler.http_application.applications).lower()


@pytest.mark.parametrize(("model", "target"), [MODELS[0], *MODELS[4:]])
def test_arrays_give_the_fit_of_one_process(current, model, target):
    y, before = TARGETS[target], tasks_run(current)
    found = clone(model).fit(ROWS, da.from_array(y, chunks=700), WEIGHTS)
    assert tasks_run(current) > before
    assert_same_fit(found, X, y, WEIGHTS)
    lazy, expected = found.predict(ROWS), found.predict(X)
    assert lazy.shape == expected.shape
    same = np.testing.assert_allclose if expected.dtype.kind == "f" else np.testing.assert_equal
    same(lazy.compute(scheduler=current), expected)


def test_frames_keep_their_names_and_their_index(current):
    frame = dd.from_pandas(FRAME, npartitions=4)
    frame, kept = frame.map_partitions(lambda part: part.loc[500:]), FRAME[500:]  # one is empty
    features = frame.drop(columns="label")
    model = wm.LogisticRegression().fit(features, frame.label)
    assert_same_fit(model, kept.drop(columns="label"), kept.label)
    found = frame.assign(guess=model.predict(features)).compute(scheduler=current)
    assert found.guess.tolist() == model.predict(kept.drop(columns="label")).tolist()
    assert model.score(features, frame.label) == np.mean(found.guess == kept.label)
    assert model.predict_proba(features).compute(scheduler=current).shape == (1000, 2)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(features.rename(columns={"a": "z"}))


def test_without_a_cluster_partitions_are_taken_in_turn():
    assert_same_fit(wm.Ridge().fit(ROWS, TARGETS["amount"]), X, TARGETS["amount"])


def test_an_option_that_shards_lack_gathers_the_rows():
    model, y = wm.LinearSVC(penalty="l1"), TARGETS["three"]
    with pytest.warns(UserWarning, match="gathered in this process"):
        gathered = clone(model).fit(ROWS, y)
    np.testing.assert_array_equal(gathered.coef_, model.fit(X, y).coef_)


def test_what_a_round_sends_does_not_grow_with_the_rows(current, monkeypatch):
    total, sizes = OnCluster.total, []

    def measured(source, task):
        result = total(source, task)
        sizes[-1].append(len(pickle.dumps((task, result))))
        return result

    monkeypatch.setattr(OnCluster, "total", measured)
    for rows in (2_000, 200_000):
        sizes.append([])
        features = da.random.default_rng(0).normal(size=(rows, 6), chunks=(rows // 4, 6))
        wm.Ridge().fit(features, features[:, 0])
    assert sizes[1] == pytest.approx(sizes[0], abs=64)


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (wm.SVC(), {"C": [1, 10], "gamma": [0.1, 1]}),
        (make_pipeline(StandardScaler(), wm.LinearSVC()), {"linearsvc__C": [0.001, 1]}),
        (GaussianNB(), {"var_smoothing": [1e-9, 1]}),
    ],
)
def test_a_spread_search_has_the_scores_of_a_local_one(client, estimator, grid):
    data, before = (X[:300], TARGETS["three"][:300]), tasks_run(client)
    spread = wm.GridSearchCV(estimator, grid, cv=3, scheduler=client.scheduler.address).fit(*data)
    assert tasks_run(client) > before
    local = wm.GridSearchCV(estimator, grid, cv=3).fit(*data)
    for column in ("split0_test_score", "split2_test_score", "rank_test_score"):
        np.testing.assert_allclose(spread.cv_results_[column], local.cv_results_[column])


@pytest.mark.parametrize("workers", [1, 3, 100])
def test_units_cover_the_search_once_and_never_cut_a_path(workers):
    settings = [{"C": C, "gamma": gamma} for C in (1, 10, 100) for gamma in (0.1, 1, 10)]
    units = units_of(Candidates(wm.SVC(), settings).kin(), 5, workers)
    done = sorted((n, fold) for unit in units for n in unit.candidates for fold in unit.folds)
    assert done == [(n, fold) for n in range(9) for fold in range(5)]
    for unit in units:
        assert len(unit.candidates) == 3 * len({settings[n]["gamma"] for n in unit.candidates})
        assert len(unit.folds) == (5 if workers <= 3 else 1)


def test_tuning_spreads_and_no_file_keeps_the_address(client, tmp_path):
    address, path, before = client.scheduler.address, tmp_path / "model.wm", tasks_run(client)
    auto = wm.AutoClassifier("ridge", target="label", cv=2, scheduler=address).fit(FRAME)
    assert tasks_run(client) > before
    assert auto.best_params_ == clone(auto).set_params(scheduler=None).fit(FRAME).best_params_
    wm.save(auto, path)
    with zipfile.ZipFile(path) as archive:
        assert not any(b"127.0.0.1" in archive.read(name) for name in archive.namelist())
    assert wm.load(path).scheduler is None

    FRAME.to_csv(tmp_path / "data.csv", index=False)
    for command in (["train", "-o", str(path)], ["compare"]):
        before, options = tasks_run(client), f"--model ridge --cv 2 --scheduler {address}".split()
        with pytest.raises(SystemExit, match="0"):
            main([*command, str(tmp_path / "data.csv"), *options])
        assert tasks_run(client) > before


def test_an_unreachable_scheduler_is_an_error(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{own.getsockname()[1]}"
    search = wm.GridSearchCV(wm.Ridge(), {"alpha": [1]}, scheduler=address)
    with pytest.raises(wm.InputError, match=f"No Dask scheduler answers at {address}"):
        search.fit(X, TARGETS["amount"])


def test_a_killed_worker_changes_nothing(current, monkeypatch):
    model, y = wm.LinearSVC(), TARGETS["three"]
    undisturbed, total, rounds = clone(model).fit(ROWS, y), OnCluster.total, []
    pids = current.run(os.getpid)

    def with_a_death(source, task):
        rounds.append(task)
        if len(rounds) == 4:
            psutil.Process(pids[next(iter(source._held))]).kill()
        return total(source, task)

    monkeypatch.setattr(OnCluster, "total", with_a_death)
    model.fit(ROWS, y)
    assert len(rounds) > 4
    assert current.run(os.getpid) != pids
    assert model.n_iter_ == undisturbed.n_iter_
    np.testing.assert_allclose(model.coef_, undisturbed.coef_, rtol=1e-9)
