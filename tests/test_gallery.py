"""Each example of the gallery runs, and shows what docs/gallery.md says that it does."""

import numpy as np
import pytest
from PIL import Image

from examples.gallery import draw


def margins(models, X, y, **_):
    hard, _, soft = models.values()
    assert (np.where(y == "B", 1, -1) * hard.decision_function(X)).min() == pytest.approx(1)
    assert 0 in hard.support_  # the stray row
    assert soft.predict(X[:1]) != y[0]
    assert np.diff([(m.margin_, len(m.support_)) for m in models.values()], axis=0).min() > 0


def losses(losses, models, z, **_):
    for name in ("hinge", "squared hinge", "squared"):
        assert (losses[name][0] >= (z <= 0)).all()
    angles = {name: np.degrees(np.arctan2(*m.coef_.ravel())) for name, m in models.items()}
    squared = angles.pop("squared")
    assert np.ptp(list(angles.values())) < 10
    assert min(abs(squared - angle) for angle in angles.values()) > 30


def sparsity(weights, accuracies, **_):
    assert [0, 1, 2, 3] in [np.flatnonzero(row).tolist() for row in weights["l1"]]
    assert weights["l2"].all()
    assert max(accuracies["l1"]) > max(accuracies["l2"]) + 0.03


def polar_map(plain, mapped, X, y, **_):
    assert plain.score(X, y) < 0.7
    assert mapped.score(X, y) == 1


def kernels(models, accuracies, **_):
    assert accuracies["RBF(gamma=1)"] > accuracies["RBF(gamma=50)"] > accuracies["Linear()"]
    assert len(models["RBF(gamma=50)"].support_) > 100


def eigenfunctions(values, exact_values, functions, exact, x, **_):
    np.testing.assert_allclose(values[:4], exact_values[:4], rtol=0.15)
    np.testing.assert_allclose(functions[:4, abs(x) < 1.5], exact[:4, abs(x) < 1.5], atol=0.3)


def multiclass(models, X, y, **_):
    assert models["ovr"].decision_function(X)[:, 1].max() < 0  # B against the rest finds no B
    assert models["ovr"].score(X, y) < min(models[k].score(X, y) for k in ("ovo", "crammer_singer"))


def segmentation(mask, truth, **_):
    assert min(np.mean(mask[truth == label] == label) for label in range(5)) > 0.95


def hog(accuracies, **_):
    assert accuracies["HOG"] > 0.95
    assert accuracies["pixels"] < 0.7


@pytest.mark.parametrize("name", draw.NAMES)
def test_example_shows_what_it_claims(name, tmp_path):
    globals()[name](**draw.draw(name, tmp_path))
    committed = draw.PICTURES / f"{name}.png"
    with Image.open(tmp_path / committed.name) as new, Image.open(committed) as old:
        assert new.size == old.size
    assert committed.stat().st_size <= draw.MOST_BYTES
    page = draw.PICTURES.with_suffix(".md").read_text("utf-8")
    assert f"/{name}.png)" in page
    assert f"/{name}.py)" in page
