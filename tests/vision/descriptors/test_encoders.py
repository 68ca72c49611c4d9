import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import widemargin as wm
from tests.vision.descriptors.test_sift import picture
from widemargin.protocol.state import SavedState
from widemargin.vision import BagOfWords, ColorHistogram, DenseSIFT, Descriptors, FisherVector

IMAGES = [picture(30 + 3 * seed, 50 - 2 * seed, seed) for seed in range(6)]
SMALL = [BagOfWords(9), FisherVector(3, n_dimensions=5), ColorHistogram(3, grids=[(2, 1)])]
each = pytest.mark.parametrize("encoder", SMALL, ids=lambda encoder: type(encoder).__name__)


def clouds(count, seed=0):
    random = np.random.default_rng(seed)
    return [
        Descriptors(random.normal(50, [1, 2, 3], (rows, 3)), random.random((rows, 2)))
        for rows in random.integers(550, 700, count)
    ]


@pytest.mark.parametrize(
    "options", [{"n_dimensions": 2}, {"n_dimensions": None, "position": False}]
)
def test_a_fisher_vector_is_the_numerical_gradient_of_the_log_likelihood(options):
    *training, image = clouds(4)
    grids = [(1, 1), (3, 2)]
    fisher = FisherVector(10, grids=grids, power=1, normalize=False, **options).fit(training)
    points = (np.asarray(image, float) - fisher.centre_) @ fisher.axes_.T
    if fisher.position:
        points = np.hstack([points, image.positions - 0.5])
    theta = np.stack([fisher.means_, np.sqrt(fisher.variances_)])

    def log_likelihoods(theta):
        joints = norm.logpdf(points[:, None], *theta).sum(axis=2) + np.log(fisher.weights_)
        return logsumexp(joints, axis=1)

    steps = 1e-5 * np.eye(theta.size).reshape(-1, *theta.shape)
    slopes = (
        np.array([log_likelihoods(theta + h) - log_likelihoods(theta - h) for h in steps]) / 2e-5
    )
    information = np.multiply.outer([1, 2], fisher.weights_[:, None] / fisher.variances_)
    cell = (image.positions * [2, 3]).astype(int) @ [1, 2]
    members = [cell >= 0, *(cell == number for number in range(6))]
    expected = [slopes[:, rows].mean(axis=1) / np.sqrt(information.ravel()) for rows in members]
    np.testing.assert_allclose(fisher.transform([image])[0], np.ravel(expected), atol=5e-4)

    roots = np.sign(expected) * np.abs(expected) ** 0.5
    roots /= np.linalg.norm(roots, axis=1, keepdims=True) * np.sqrt([[2]] + [[12]] * 6)
    improved = fisher.set_params(power=0.5, normalize=True).transform([image])[0]
    assert improved @ roots.ravel() == pytest.approx(1, abs=1e-4)


def test_the_mixture_is_near_a_maximum_and_the_axes_are_principal():
    [image] = clouds(1)
    fisher = FisherVector(2, n_dimensions=2, grids=[(1, 1)], power=1, normalize=False).fit([image])
    assert np.abs(fisher.transform([image])).max() < 0.1
    np.testing.assert_allclose(fisher.axes_, [[0, 0, 1], [0, 1, 0]], atol=0.15)


@pytest.mark.parametrize("levels", [1, 2, 4])
def test_the_intersection_of_two_rows_is_the_pyramid_match_kernel(levels):
    images = clouds(2)
    bag = BagOfWords(7, levels=levels).fit(images)

    def matches(side):
        shares = []
        for image in images:
            words = cdist(image, bag.words_).argmin(axis=1)
            points, box = np.column_stack([image.positions, words]), [(0, 1), (0, 1), (0, 7)]
            shares.append(np.histogramdd(points, (side, side, 7), box)[0] / len(image))
        return np.minimum(*shares).sum()

    finest_first = [0] + [matches(2**level) for level in reversed(range(levels))]
    expected = np.diff(finest_first) @ 0.5 ** np.arange(levels)
    gram = wm.kernels.Intersection()(bag.transform(images))
    np.testing.assert_allclose(gram, [[1, expected], [expected, 1]], rtol=1e-5)
    roots = clone(bag).set_params(root=True).fit_transform(images)
    np.testing.assert_allclose(roots**2, bag.transform(images), rtol=1e-5)


def test_a_colour_histogram_matches_numpy():
    image = np.random.default_rng(0).integers(0, 256, (12, 10, 3), np.uint8)
    parts = [image, image[:6, :5], image[:6, 5:], image[6:, :5], image[6:, 5:]]
    parts += [image[:4], image[4:8], image[8:]]
    counts = [np.histogramdd(p.reshape(-1, 3), (2, 3, 5), [(0, 256)] * 3)[0] for p in parts]
    colours = ColorHistogram((2, 3, 5), grids=[(1, 1), (2, 2), (3, 1)])
    np.testing.assert_allclose(colours.fit_transform([image])[0], np.ravel(counts) / 360, 1e-6)
    roots = colours.set_params(root=True).transform([image])[0]
    np.testing.assert_allclose(roots**2, np.ravel(counts) / 360, 1e-6)


def test_hue_ignores_brightness():
    images = [
        np.full((2, 2, 3), colour, np.uint8) for colour in ((0, 250, 9), (0, 90, 3), (9, 0, 0))
    ]
    hues = ColorHistogram((6, 1, 1), space="hsv").fit_transform(images)
    assert hues.argmax(axis=1).tolist() == [2, 2, 0]


@each
def test_results_do_not_depend_on_threads_or_on_saving(encoder, tmp_path):
    rows = clone(encoder).set_params(n_jobs=1).fit_transform(IMAGES)
    fitted = clone(encoder).set_params(n_jobs=3).fit(IMAGES)
    wm.save(fitted, tmp_path / "encoder.wm")
    np.testing.assert_array_equal(wm.load(tmp_path / "encoder.wm").transform(IMAGES), rows)
    assert rows.shape[1] == fitted.n_features_out_


@each
def test_tiny_blank_and_colour_images_give_rows_of_unit_size(encoder):
    odd = [np.zeros((1, 1)), np.full((40, 40), 255, np.uint8), picture(2, 90)]
    odd.append(np.dstack([picture(20, 20, seed) for seed in range(3)]))
    for training in (odd[:1], odd[1:2], odd, IMAGES):
        rows = clone(encoder).fit(training).transform(odd + IMAGES)
        order = 2 if isinstance(encoder, FisherVector) else 1
        np.testing.assert_allclose(np.linalg.norm(rows, order, axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("encoder", SMALL[:2])
def test_sift_as_an_earlier_step_is_the_same_as_holding_it(encoder, tmp_path):
    steps = make_pipeline(DenseSIFT(3), clone(encoder)).fit(IMAGES)
    holding = clone(encoder).set_params(descriptor=DenseSIFT(3)).fit(IMAGES)
    for model in (steps, holding):
        wm.save(model, tmp_path / "model.wm")
        loaded = wm.load(tmp_path / "model.wm")
        np.testing.assert_array_equal(loaded.transform(IMAGES), holding.transform(IMAGES))


@pytest.mark.parametrize("encoder", SMALL[:2])
def test_more_images_take_only_the_memory_of_their_rows(encoder):
    encoder = clone(encoder).set_params(n_samples=1000, n_jobs=1).fit(IMAGES)

    def extra_bytes(count):
        tracemalloc.start()
        rows = encoder.fit_transform([picture(64, 64)] * count)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - rows.nbytes

    assert extra_bytes(100) < extra_bytes(10) + 20_000  # an image's descriptors take 140,000


def test_unusable_descriptors_are_refused():
    [image] = clouds(1)
    bag = BagOfWords(2).fit([image])
    uneven = Descriptors(image, image.positions)
    uneven.positions = image.positions[:5]
    for bad, cause in (
        (uneven, "lost their positions"),
        (image[:5], "lost their positions"),
        (Descriptors(image[:, :2], image.positions), "2 values each"),
        (Descriptors(image * np.nan, image.positions), "NaN"),
    ):
        with pytest.raises(wm.InputError, match=cause):
            bag.transform([bad])


@pytest.mark.parametrize(
    ("encoder", "name"),
    [
        (FisherVector(grids=(2, 2)), "grids"),
        (FisherVector(descriptor=wm.vision.HOG()), "descriptor"),
        (BagOfWords(descriptor=DenseSIFT(0)), "step"),
        (BagOfWords(levels=7), "levels"),
        (ColorHistogram((4, 4)), "bins"),
    ],
)
def test_bad_parameters_are_named(encoder, name):
    with pytest.raises(wm.InputError, match=name):
        encoder.fit(IMAGES)


def test_a_saved_mixture_is_checked():
    fisher = clone(SMALL[1]).fit(IMAGES)
    good = fisher._export_state()
    for key, bad in (("variances", -good["variances"]), ("means", good["means"][:, 1:])):
        with pytest.raises(wm.ModelFileError):
            fisher._import_state(SavedState(good | {key: bad}))
