import csv
import io
import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.pipeline import make_pipeline, make_union

import widemargin as wm
from widemargin.cli.main import main
from widemargin.preprocessing.images import recipes, span
from widemargin.preprocessing.images.features import ImageFeatures
from widemargin.preprocessing.images.recipes import Collection
from widemargin.readers.images.decoding import ImageFacts
from widemargin.runtime.progress import Monitor
from widemargin.train.examples import Examples
from widemargin.train.plans import images as preparation
from widemargin.train.plans.descriptors import choose_descriptors
from widemargin.train.request import SplitOptions
from widemargin.vision import HOG, ColorHistogram, Pixels

CLASSES = ["across", "down", "slanted"]


def stripes(count, side, seed=0, vary=0):
    random = np.random.default_rng(seed)
    labels, images = np.arange(count) % 3, []
    for label in labels:
        y, x = np.indices(side + random.integers(0, vary + 1, 2))
        wave = np.sin([y, x, x + y][label] * random.uniform(0.6, 0.9) + random.uniform(0, 6))
        images.append((128 + 80 * wave + random.uniform(-30, 30, x.shape)).astype(np.uint8))
    return images, np.array(CLASSES)[labels]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command beside the class folders `train` and `test`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(preparation, "_MOST_COLUMNS", 1000)  # so that small features are wide
    for seed, (folder, count) in enumerate((("train", 18), ("test", 6))):
        for number, (image, label) in enumerate(zip(*stripes(count, 20, seed, 3), strict=True)):
            Path(folder, label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(f"{folder}/{label}/{number}.png")

    def run(line, code=0):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        out, err = capsys.readouterr()
        assert exit.value.code == code, err
        return out.replace(os.sep, "/"), err.replace(os.sep, "/")

    return run


def cut_short(path):
    Path(path).write_bytes(Path("train/down/1.png").read_bytes()[:200])


def test_a_folder_is_trained_on_evaluated_and_predicted_around_broken_images(run):
    cut_short("train/down/cut.png")
    cut_short("test/down/cut.png")
    out, err = run("train train --json --probability")
    assert "train/down/cut.png" in err
    facts = json.loads(out)
    assert (facts["n"], facts["skipped"], facts["features"]) == (
        18,
        {"unreadable": 1},
        "hog+pixels",
    )
    assert "hog+pixels" in run("inspect model.wm")[0]

    out, err = run("evaluate model.wm test --json")
    assert "test/down/cut.png" in err
    assert json.loads(out)["confusion"] == (2 * np.eye(3)).tolist()

    rows = list(csv.DictReader(io.StringIO(run("predict model.wm test --proba")[0])))
    broken = rows.pop(4)
    assert (broken["path"], broken["prediction"], broken["p_down"]) == ("test/down/cut.png", "", "")
    assert "cut short" in broken["error"]
    assert [(row["prediction"], row["error"]) for row in rows] == [
        (Path(row["path"]).parent.name, "") for row in rows
    ]
    assert run("predict model.wm test/slanted/2.png test/across")[0].splitlines() == [
        "path,prediction",
        "test/slanted/2.png,slanted",
        "test/across/0.png,across",
        "test/across/3.png,across",
    ]
    run("predict model.wm test/down/cut.png -o out.jsonl")
    assert json.loads(Path("out.jsonl").read_text())["prediction"] is None


@pytest.mark.parametrize(
    ("options", "model", "kernel"),
    [
        ("--features bow", "SVC", "intersection"),
        ("--features fisher", "LinearSVC", None),
        ("--features fisher+hog --model svm -C 1", "SVC", "linear"),
        ("--features bow+color --model ridge", "RidgeClassifier", None),
        (
            "--model knn --kernel intersection --features bow --param n_neighbors=1",
            "KernelNeighborsClassifier",
            "intersection",
        ),
        ("--features hog --scale standard -C 1 --gamma scale", "SVC", "rbf"),
    ],
)
def test_features_bring_their_model(run, options, model, kernel):
    facts = json.loads(run(f"train train --cv 2 --json {options}")[0])
    assert (facts["model"], facts["parameters"].get("kernel")) == (model, kernel)
    assert json.loads(run("evaluate model.wm test --json")[0])["accuracy"] == 1


def test_compare_takes_a_folder_and_leaves_out_what_cannot_cope(run):
    line = "compare train --cv 2 --features fisher --json --model ridge --model knn --model bayes"
    found = json.loads(run(line)[0])
    assert {entry["model"] for entry in found["models"]} == {"ridge", "knn"}
    assert "too many" in found["left_out"]["bayes"]


def test_a_pipeline_from_python_predicts_a_folder(run):
    features = make_union(make_pipeline(HOG(16, cell_size=4)), Pixels(4))
    model = make_pipeline(features, wm.RidgeClassifier())
    wm.save(model.fit(*wm.vision.load_image_folder("train")), "model.wm")
    assert json.loads(run("evaluate model.wm test --json")[0])["accuracy"] == 1


def test_what_does_not_fit_is_refused_by_name(run):
    Path("table.csv").write_text("a,b\n" + "1,x\n2,y\n" * 3)
    run("train table.csv --model knn --param n_neighbors=1 -o table.wm")
    run("train train --features pixels --model knn --param n_neighbors=1")
    Path("lost/empty").mkdir(parents=True)
    Path("lost/down").symlink_to("../train/down")
    cut_short("lost/empty/cut.png")
    for line, cause in {
        "train train --features sift": "--features must be",
        "train train --features backbone:": "--features must be",
        "train table.csv --features hog": "is for images",
        "train train --features fisher --kernel exp_chi2": "negative values",
        "train train --kernel precomputed": "needs a matrix",
        "train train --target b": "--target does not apply",
        "train train --sep ;": "--sep does not apply",
        "train train --task regress": "needs numbers",
        "train train/down": "not in class folders",
        "train .": "parts of a data set",
        "train train -o train/down/1.png": "overwrite an input",
        "predict model.wm test -o test/down/1.png": "overwrite an input",
        "train train --task detect --report page.html": "--report does not apply",
        "train lost": "class 'empty'",
        "predict model.wm table.csv": "trained on images",
        "predict model.wm missing.png": "does not exist",
        "predict model.wm test --keep a": "--keep does not apply",
        "predict table.wm test": "not trained on images",
        "predict table.wm table.csv table.csv": "one data file",
        "evaluate model.wm test/down": "not in class folders",
    }.items():
        assert cause in " ".join(run(line, code=2)[1].split())


def test_auto_classifier_takes_every_form_and_describes_each_image_once(tmp_path, monkeypatch):
    images, labels = stripes(18, 16)
    paths = [tmp_path / f"{number}.png" for number in range(18)]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    with pytest.raises(wm.InputError, match="load_image_folder"):
        wm.AutoClassifier().fit(tmp_path)
    described, describe = [], HOG._describe
    monkeypatch.setattr(HOG, "_describe", lambda *args: described.append(1) or describe(*args))
    auto = wm.AutoClassifier(cv=2, C=4).fit(paths, labels)
    assert len(described) == 18
    wm.save(auto, tmp_path / "model.wm")
    queries, truth = stripes(9, 16, seed=1)
    assert wm.load(tmp_path / "model.wm").score(queries, truth) > 0.8
    scores = auto.best_estimator_.decision_function(queries)
    for X in (np.array(images), list(map(Image.fromarray, images))):
        other = clone(auto).set_params(n_jobs=3).fit(X, labels).best_estimator_
        np.testing.assert_array_equal(other.decision_function(queries), scores)


def test_auto_regressor_takes_images():
    shades = np.linspace(0, 255, 24)
    images = [np.full((6, 6), shade, np.uint8) for shade in shades]
    auto = wm.AutoRegressor(cv=2, gamma=1).fit(images[::2], 1e6 * shades[::2])
    assert auto.score(images[1::2], 1e6 * shades[1::2]) > 0.95


@pytest.mark.parametrize(
    ("sizes", "color", "names"),
    [
        ([(28, 28)], False, "hog+pixels"),
        ([(32, 32), (40, 30)], True, "hog+pixels+color"),
        ([(40, 100)], False, "hog+fisher"),
        ([(40, 100), (100, 90)], False, "fisher"),
        ([(3000, 4000), (4000, 3000)], True, "fisher+color"),
    ],
)
def test_descriptors_suit_the_images(sizes, color, names):
    images = Collection.of([ImageFacts(*size, color) for size in sizes])
    assert "+".join(recipes.suited_features(images, signed=True)) == names


def test_features_shrink_to_the_memory(monkeypatch):
    images, labels = stripes(18, 78)
    widths = []
    for memory in (1 << 30, 1 << 19):
        monkeypatch.setattr(preparation, "available_memory", lambda memory=memory: memory)
        auto = wm.AutoClassifier("ridge", features="fisher", params={"alpha": 1})
        widths.append(auto.fit(images, labels).best_estimator_[0].n_features_out_)
    assert 18 * 4 * widths[1] <= 0.2 * (1 << 19) < 18 * 4 * widths[0]


def test_parts_are_balanced_and_no_second_matrix_is_made():
    images = np.random.default_rng(0).integers(0, 256, (200, 8, 8), np.uint8)
    parts = [("a", Pixels(64), 1.0), ("b", Pixels(4, white=50), 0.25)]
    parts.append(("constant", ColorHistogram(1), 1.0))
    step = ImageFeatures(parts, longest=2048, n_jobs=1)
    rows = step.fit_transform(images)
    variances = rows.var(axis=0)
    assert variances[:4096].sum() == pytest.approx(1, rel=1e-3)
    assert 0 < variances[4096:-1].sum() <= 0.2501
    assert rows[0, -1] == pytest.approx(5)
    tracemalloc.start()
    again = step.transform(images)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * rows.nbytes
    np.testing.assert_array_equal(again, rows)


def test_the_stand_in_that_is_tuned_has_the_optimum_of_the_linear_svm():
    X, y = np.random.default_rng(0).normal(size=(30, 40)), np.arange(30) % 3
    model = wm.LinearSVC(C=0.3, class_weight={0: 5})
    scores = preparation._dual_of(model).fit(X, y).decision_function(X)
    np.testing.assert_allclose(scores, model.fit(X, y).decision_function(X), atol=1e-6)


@pytest.mark.parametrize("rank", [3, 300])
def test_coordinates_in_the_span_have_the_products_of_the_rows(rank):
    random = np.random.default_rng(0)
    X = (random.normal(size=(270, rank)) @ random.normal(size=(rank, 700))).astype(np.float32)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    X[5], X[6] = X[4], 0
    coordinates = span.coordinates_of(X, 2, Monitor())
    assert coordinates.shape == (270, min(rank, 268))
    np.testing.assert_allclose(coordinates @ coordinates.T, X @ X.T, atol=5e-6)


def test_the_certificate_is_about_the_features_themselves(run):
    assert "on all 18 images" in run("train train --features fisher --cv 2")[0]
    (paths, labels), model = wm.vision.load_image_folder("train"), wm.load("model.wm")
    svm, signs = model[-1], np.where(labels[:, None] == CLASSES, 1, -1)
    losses = np.maximum(0, 1 - signs * model.decision_function(paths)) ** 2
    primal = (np.sum(svm.coef_**2) + np.sum(svm.intercept_**2)) / 2 + svm.C * losses.sum()
    assert svm.certificate_.primal == pytest.approx(primal, rel=1e-12)


@pytest.mark.parametrize("features", ["pixels", "hog+pixels", "bow"])
def test_16_bit_images_share_the_depth_that_they_use(tmp_path, features):
    images, labels = stripes(6, 16)
    images[0] = images[0] // 32  # dark, and to stay so
    deep = [np.rint(image * (4095 / 255)).astype(np.uint16) for image in images]
    paths = [tmp_path / f"{k}.{'png' if k % 2 else 'tif'}" for k in range(6)]
    for image, path in zip(deep, paths, strict=True):
        Image.fromarray(image).save(path)
    auto = wm.AutoClassifier("ridge", features=features, params={"alpha": 1})
    expected = clone(auto).fit(images, labels).best_estimator_[0].transform(images)
    for X in (paths, deep):
        wm.save(auto.fit(X, labels), tmp_path / "model.wm")
        step = wm.load(tmp_path / "model.wm").best_estimator_[0]
        np.testing.assert_array_equal(step.transform(X), expected)
        np.testing.assert_array_equal(step.transform(X[:1]), step.transform(images[:1]))


def test_a_search_that_scored_nothing_is_not_called_tuning(run):
    out, _ = run("train train --time-limit 0 --cv 4 --json --report page.html")
    assert "no candidate was scored" in Path("page.html").read_text("utf-8")
    facts = json.loads(out)
    assert facts["tuning"]["score"] is None
    assert facts["cross_validation"]["baseline"] == pytest.approx(1 / 3, abs=0.02)


def test_only_class_folders_are_taken_for_classes(run):
    Path("train/unused").mkdir()
    with pytest.warns(UserWarning, match="1 folder.s. without images, such as train.unused"):
        assert set(wm.vision.load_image_folder("train")[1]) == set(CLASSES)
    Path("train/unused").rmdir()
    Path("train/across").rename("train/train")
    Path("train/down").rename("train/test")
    assert set(wm.vision.load_image_folder("train")[1]) == {"slanted", "test", "train"}
    Path("train").rename("seg_Training")
    Path("extra").symlink_to("test/down")
    with pytest.raises(wm.InputError, match="Train on seg_Training and evaluate on test"):
        wm.vision.load_image_folder(".")


def test_a_backbone_from_an_earlier_release_keeps_its_revision():
    backbone = wm.load(Path(__file__).parents[1] / "fixtures" / "images" / "v1-backbone.wm")
    assert (backbone.source_, backbone.n_features_out_) == ("facebook/dinov2-small", 384)
    assert backbone.revision_ == "ed25f3a31f01632728cabb09d1542f84ab7b0056"


def test_a_file_from_an_earlier_release_describes_images_as_it_did():
    folder = Path(__file__).parents[1] / "fixtures" / "images"
    model, expected = wm.load(folder / "v1.wm"), np.load(folder / "v1.npz")
    np.testing.assert_allclose(model[0].transform(expected["X"]), expected["rows"], atol=2e-3)


@pytest.mark.parametrize("telling", ["hog", "color", "none"])
def test_folds_change_the_usual_descriptors_only_for_a_clear_gain(telling):
    random, labels = np.random.default_rng(0), np.arange(150) % 3
    parts = [("hog", HOG(), 1.0), ("color", ColorHistogram(3), 1.0), ("pixels", Pixels(), 1.0)]
    step = ImageFeatures(parts).fit(random.integers(0, 256, (2, 16, 16, 3), np.uint8))
    X = random.normal(size=(150, step.n_features_out_)).astype(np.float32)
    for (name, _, _), columns in zip(parts, step._columns(), strict=True):
        X[np.arange(150), columns.start + labels] += 3 * (name == telling)
    examples = Examples("X", X, labels, "classify")
    chosen = choose_descriptors(step, X, examples, ["pixels"], SplitOptions(), 2)
    assert chosen == ["pixels"] if telling == "none" else telling in chosen
    assert len(chosen) < 3


def test_dropped_parts_leave_the_rows_of_the_rest():
    images = np.random.default_rng(0).integers(0, 256, (40, 16, 16, 3), np.uint8)
    parts = [("hog", HOG(), 1.0), ("color", ColorHistogram(2), 0.3), ("pixels", Pixels(), 0.2)]
    for kept in (parts[::2], parts[1:2]):
        step = ImageFeatures(parts)
        rows = step.keep([name for name, _, _ in kept], step.fit_transform(images))
        np.testing.assert_allclose(rows, ImageFeatures(kept).fit_transform(images), rtol=1e-5)
        np.testing.assert_allclose(rows, step.transform(images), rtol=1e-5)
