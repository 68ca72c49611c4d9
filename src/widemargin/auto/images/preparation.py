"""The preparation of images: describe each one once, and name the models that suit the result."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from widemargin.auto.contenders import Contender, contender_for, families_tried, fit_pipeline
from widemargin.auto.examples import Examples, class_codes
from widemargin.auto.families import BACKBONE, CLASSIFY, FAMILIES
from widemargin.auto.images import recipes, span
from widemargin.auto.images.features import ImageFeatures
from widemargin.auto.images.recipes import HISTOGRAMS, SIGNED, Collection
from widemargin.auto.preparation import MOST_KERNEL_ROWS, Preparation, scaling_for_kernel
from widemargin.auto.request import Request, feature_names
from widemargin.auto.splits.plan import plan_images
from widemargin.auto.steps import ColumnScaler
from widemargin.auto.wording import counted
from widemargin.kernels.catalogue import BY_NAME, as_kernel
from widemargin.maps.histograms import HellingerMap
from widemargin.models.linear.svc import LinearSVC
from widemargin.models.svc import SVC
from widemargin.protocol.parameters import check_choice
from widemargin.readers.images import ImageFacts, survey_images, warn_of_broken
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import available_memory, thread_count
from widemargin.runtime.progress import monitored

_MEMORY_SHARE = 0.2  # for the feature matrix; folds copy parts of it
_MOST_BYTES = 2 << 30
_MOST_COLUMNS = 4096  # for a model that looks at each column by itself
_FEW_IMAGES, _FEW_OF_A_CLASS = 60, 12
_KERNELS_OF_PRODUCTS = {"linear", "poly", "rbf", "sigmoid", "exponential", "cosine"}


def prepare_images(examples: Examples, request: Request) -> Preparation:
    """`examples.X` holds paths, Pillow images or arrays of pixels."""
    threads = thread_count(request.n_jobs)
    examples, images = _readable(examples, threads)
    plan = _Plan(examples.task, images, request)
    tried = [plan.contender(family) for family in families_tried(request, plan.suited)]
    step = plan.features(tried[0].family)
    X = step.set_params(n_jobs=request.n_jobs, verbose=request.verbose).fit_transform(examples.X)
    step.set_params(n_jobs=None, verbose=False)
    examples, split = plan_images(examples, step.brightness_, request)
    preparation = Preparation(
        dataclasses.replace(examples, X=X, describe_anew=_describer(step, examples)),
        plan.contender,
        plan.suited,
        split,
        fitted=(("images", step),),
        facts=_facts(images, step, request),
        images=examples.X,
    )
    if X.shape[1] <= _MOST_COLUMNS or not all(map(_by_products, tried)):
        return preparation
    is_useful = request.assess or any(each.tuned for each in tried)
    if not (is_useful and span.pays(*X.shape) and all(map(_sees_only_products, tried))):
        return _only_for(_by_products, preparation)
    with monitored("Comparing images", None, request.verbose) as monitor:
        coordinates = span.coordinates_of(X, threads, monitor)
    return _in_span(_only_for(_sees_only_products, preparation), coordinates, request)


def _describer(step: ImageFeatures, examples: Examples) -> Any:
    """A mixture that has fitted a class's few images sets their Fisher vectors against each other.

    Each is then unlike the rest of its class, as no new image is, and the folds score too low.
    """
    count, has_mixture = len(examples.y), any(name == "fisher" for name, _, _ in step.parts)
    if not has_mixture or count > min(
        _FEW_IMAGES, _FEW_OF_A_CLASS * (class_codes(examples).max() + 1)
    ):
        return None

    @functools.cache
    def described(seen: tuple[int, ...], unseen: tuple[int, ...]) -> tuple[Any, Any]:
        own = clone(step)
        return own.fit_transform(examples.X[list(seen)]), own.transform(examples.X[list(unseen)])

    return lambda seen, unseen: described(tuple(seen), tuple(unseen))


def _readable(examples: Examples, threads: int) -> tuple[Examples, Collection]:
    found = survey_images(examples.X, threads)
    rows = np.flatnonzero([isinstance(each, ImageFacts) for each in found])
    if len(rows) < len(found):
        warn_of_broken(found, "Skipped")
        if examples.task == CLASSIFY and (lost := set(examples.y) - set(examples.y[rows])):
            raise InputError(
                f"No image of the class {str(min(lost))!r} can be read. Replace them, or remove it."
            )
        if not len(rows):
            raise InputError(f"No image of {examples.name} can be read.")
        skipped = examples.skipped | {"unreadable": len(found) - len(rows)}
        examples = dataclasses.replace(examples.take(rows), skipped=skipped)
    return examples, Collection.of([each for each in found if isinstance(each, ImageFacts)])


class _Plan:
    """The descriptors, and the models for them. What cannot work is refused before any is made."""

    def __init__(self, task: str, images: Collection, request: Request) -> None:
        self._task, self._images, self._request = task, images, request
        kernel = request.parameters.get("kernel")
        if kernel == "precomputed":
            raise InputError("A precomputed kernel needs a matrix: a LIBSVM or .npz file.")
        if isinstance(kernel, str | int | float):
            check_choice("kernel", kernel, BY_NAME)
        is_signed = kernel is None or not as_kernel(kernel).needs_nonnegative
        self._names = feature_names(request.features) or recipes.suited_features(images, is_signed)
        self._kinds = {name.partition(":")[0] for name in self._names}
        if not is_signed and self._kinds & SIGNED:
            raise InputError(
                f"--features {min(self._kinds & SIGNED)} has negative values, which the {kernel} "
                "kernel cannot take. Use --features bow, or another kernel."
            )
        linear = "linear" if task == CLASSIFY else "ridge"
        self.suited = [linear, "svm"] if BACKBONE in self._kinds else ["svm"]
        if "fisher" in self._kinds or images.n_images > MOST_KERNEL_ROWS:
            self.suited = [linear]
        self._as_histograms = False
        first = self.contender(families_tried(request, self.suited)[0])
        self._as_histograms = self._kinds <= HISTOGRAMS and _takes_histograms(first)

    def features(self, family: str) -> ImageFeatures:
        room = min(_MOST_BYTES, _MEMORY_SHARE * available_memory())
        most = int(room / 4 / self._images.n_images)
        most = most if FAMILIES[family].by_products else min(most, _MOST_COLUMNS)
        seed = self._request.seed
        return recipes.features_for(self._names, self._images, most, self._as_histograms, seed)

    def contender(self, family: str) -> Contender:
        found = contender_for(family, self._task, self._request, self._presets(family))
        found = found.replace(scales_target=self._task != CLASSIFY and family == "svm")
        scale = scaling_for_kernel(getattr(found.estimator, "kernel", None), self._request.scale)
        if self._request.scale not in ("auto", "none"):
            return found.replace(front=(("scale", ColumnScaler(scale)),))
        if self._as_histograms and not _takes_histograms(found):
            return found.replace(front=(("root", HellingerMap()),))
        return found

    def _presets(self, family: str) -> dict[str, Any]:
        given, presets = self._request.parameters, dict[str, Any]()
        if "kernel" not in FAMILIES[family].hyperparameters:
            return presets
        if "gamma" not in given and "bow" in self._kinds and self._kinds <= HISTOGRAMS:
            presets["kernel"] = "intersection"
        elif self._kinds == {"color"}:
            presets["kernel"] = "exp_chi2"
        elif "gamma" not in given and "fisher" in self._kinds:
            presets["kernel"] = "linear"
        # On encoded photographs, each class against the rest makes fewer mistakes than pairs do.
        if family == "svm" and self._task == CLASSIFY and self._kinds & {"bow", "fisher"}:
            presets["multi_class"] = "ovr"
        return presets


def _takes_histograms(contender: Contender) -> bool:
    kernel = getattr(contender.estimator, "kernel", None)
    return kernel is not None and as_kernel(kernel).needs_nonnegative


def _by_products(contender: Contender) -> bool:
    return FAMILIES[contender.family].by_products


def _sees_only_products(contender: Contender) -> bool:
    """Whether rotating the features, or adding ones that are always zero, changes nothing."""
    own = contender.estimator.get_params(deep=False)
    if contender.front or not _by_products(contender):
        return False
    if "kernel" in own:
        is_known = isinstance(own["kernel"], str) and own["kernel"] in _KERNELS_OF_PRODUCTS
        counts_columns = isinstance(own["gamma"], str | None) and "gamma" not in contender.tuned
        ranks_by_distance = contender.family == "knn" and own["kernel"] == "rbf"
        ignores_gamma = ranks_by_distance or own["kernel"] in ("linear", "cosine")
        return is_known and (ignores_gamma or not counts_columns)
    has_l1 = own.get("penalty") in ("l1", "elasticnet") or own.get("l1_ratio")
    return not (has_l1 or own.get("positive"))


def _only_for(copes: Callable[[Contender], bool], wide: Preparation) -> Preparation:
    """A comparison leaves out the families for which these features were not made."""

    def contender(family: str) -> Contender:
        if not copes(found := wide.contender(family)):
            raise InputError(
                f"{wide.examples.X.shape[1]:,} features are too many to compare it on. Try it "
                f"alone, with train --model {family}."
            )
        return found

    return dataclasses.replace(wide, contender=contender)


def _in_span(plain: Preparation, coordinates: np.ndarray, request: Request) -> Preparation:
    X, y, weights = plain.examples.X, plain.examples.y, plain.examples.weights

    def contender(family: str) -> Contender:
        found = plain.contender(family)
        if isinstance(found.estimator, LinearSVC) and request.parameters.keys() <= {"class_weight"}:
            return found.replace(estimator=_dual_of(found.estimator))
        return found

    def fit(winner: Contender) -> Pipeline:
        if winner.family == "linear" and isinstance(winner.estimator, SVC):
            primal = plain.contender("linear").settled({"C": winner.estimator.C}, front=())
            winner = winner.replace(estimator=primal.estimator)
        return fit_pipeline(winner, X, y, weights, request)

    examples = dataclasses.replace(plain.examples, X=coordinates)
    return dataclasses.replace(plain, examples=examples, contender=contender, fit=fit)


def _dual_of(model: LinearSVC) -> SVC:
    """The same problem for the kernel solver, whose folds and values of C share their products.

    The kernel is the linear one, under a name that the search makes a table of.
    """
    names = ("C", "loss", "multi_class", "penalize_intercept", "class_weight", "random_state")
    same = {name: getattr(model, name) for name in names}
    return SVC(kernel="poly", degree=1, gamma=1.0, coef0=0.0, **same)


def _facts(images: Collection, step: ImageFeatures, request: Request) -> Sequence[tuple[str, str]]:
    height, width = images.size
    size = f"{width} x {height} pixels" + ("" if images.is_uniform else " at the median")
    ranges = sorted(set(filter(None, (step.brightness_.integers, step.brightness_.floats))))
    depth = "".join(f", black at {black:g} and white at {white:g}" for black, white in ranges)
    names = " + ".join(name for name, _, _ in step.parts)
    how = " (chosen automatically; name others with --features)" * (request.features == "auto")
    return [
        ("Images", f"{size}, {'colour' if images.has_color else 'grey'}{depth}"),
        ("Features", f"{names}, {counted(step.n_features_out_, 'value')}{how}"),
    ]
