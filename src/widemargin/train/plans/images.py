"""The preparation of images: describe each one once, and name the models that suit the result."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from widemargin.kernels.catalogue import BY_NAME, as_kernel
from widemargin.maps.histograms import HellingerMap
from widemargin.models.linear.svc import LinearSVC
from widemargin.models.svm.svc import SVC
from widemargin.preprocessing.choices import BACKBONE, feature_names
from widemargin.preprocessing.images import recipes, span
from widemargin.preprocessing.images.features import ImageFeatures
from widemargin.preprocessing.images.recipes import HISTOGRAMS, SIGNED, Collection
from widemargin.preprocessing.steps import ColumnScaler
from widemargin.protocol.parameters import check_choice
from widemargin.readers.images.decoding import ImageFacts, survey_images, warn_of_broken
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import available_memory, thread_count
from widemargin.runtime.progress import monitored
from widemargin.runtime.types import Matrix
from widemargin.train.examples import Examples, class_codes
from widemargin.train.families import CLASSIFY, FAMILIES
from widemargin.train.plans.candidates import Candidate, candidate_for, families_tried, fit_pipeline
from widemargin.train.plans.descriptors import choose_descriptors
from widemargin.train.plans.preparation import MOST_KERNEL_ROWS, Preparation, scaling_for_kernel
from widemargin.train.plans.splitting import plan_images
from widemargin.train.request import ModelOptions, Resources, SplitOptions

_MEMORY_SHARE = 0.2  # for the feature matrix; folds copy parts of it
_MOST_BYTES = 2 << 30
_MOST_COLUMNS = 4096  # for a model that looks at each column by itself
_FEW_IMAGES, _FEW_OF_A_CLASS = 60, 12
_KERNELS_OF_PRODUCTS = {"linear", "poly", "rbf", "sigmoid", "exponential", "cosine"}


def prepare_images(
    examples: Examples,
    models: ModelOptions,
    splitting: SplitOptions,
    resources: Resources,
    is_assessed: bool,
) -> Preparation:
    """`examples.X` holds paths, Pillow images or arrays of pixels."""
    threads = thread_count(resources.n_jobs)
    examples, images = _readable(examples, threads)
    plan = _Plan(examples.task, images, models)
    is_open = models.features == "auto" and not _are_few(examples)
    is_open = is_open and not any(map(_takes_histograms, plan.tried))
    step = plan.features(is_open)
    X = _described(step, examples, resources)
    examples, split = plan_images(examples, step.brightness_, splitting, threads)
    if is_open:
        names = choose_descriptors(step, X, examples, plan.names, splitting, threads)
        chosen = dataclasses.replace(models, features="+".join(names))
        is_changed, plan = names != plan.names, _Plan(examples.task, images, chosen)
        if is_changed and "fisher" not in names:  # whose settings may differ when they are alone
            X = _described(step := plan.features(is_open=False), examples, resources)
        else:
            X = step.keep(names, X)
    tried = plan.tried
    preparation = Preparation(
        dataclasses.replace(examples, X=X, describe_anew=_describer(step, examples)),
        plan.candidate,
        plan.suited,
        split,
        fitted=(("images", step),),
        images=examples.matrix,
        collection=images,
    )
    if X.shape[1] <= _MOST_COLUMNS or not all(map(_by_products, tried)):
        return preparation
    is_useful = is_assessed or any(each.tuned for each in tried)
    if not (is_useful and span.pays(*X.shape) and all(map(_sees_only_products, tried))):
        return _only_for(_by_products, preparation)
    with monitored("Comparing images", None, resources.verbose) as monitor:
        coordinates = span.coordinates_of(X, threads, monitor)
    return _in_span(_only_for(_sees_only_products, preparation), coordinates, models, resources)


def _described(step: ImageFeatures, examples: Examples, resources: Resources) -> np.ndarray:
    step.set_params(n_jobs=resources.n_jobs, verbose=resources.verbose)
    X = step.fit_transform(examples.matrix)
    step.set_params(n_jobs=None, verbose=False)
    return X


def _are_few(examples: Examples) -> bool:
    return len(examples.y) <= min(_FEW_IMAGES, _FEW_OF_A_CLASS * (class_codes(examples).max() + 1))


def _describer(
    step: ImageFeatures, examples: Examples
) -> Callable[[np.ndarray, np.ndarray], tuple[Matrix, Matrix]] | None:
    """A mixture that has fitted a class's few images sets their Fisher vectors against each other.

    Each is then unlike the rest of its class, as no new image is, and the folds score too low.
    """
    if not (any(name == "fisher" for name, _, _ in step.parts) and _are_few(examples)):
        return None

    @functools.cache
    def described(seen: tuple[int, ...], unseen: tuple[int, ...]) -> tuple[Matrix, Matrix]:
        own = clone(step)
        return own.fit_transform(examples.matrix[list(seen)]), own.transform(
            examples.matrix[list(unseen)]
        )

    return lambda seen, unseen: described(tuple(seen), tuple(unseen))


def _readable(examples: Examples, threads: int) -> tuple[Examples, Collection]:
    found = survey_images(list(examples.matrix), threads)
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

    def __init__(self, task: str, images: Collection, models: ModelOptions) -> None:
        self._task, self._images, self._models = task, images, models
        kernel = models.parameters.get("kernel")
        if kernel == "precomputed":
            raise InputError("A precomputed kernel needs a matrix: a LIBSVM or .npz file.")
        if isinstance(kernel, str | int | float):
            check_choice("kernel", kernel, BY_NAME)
        is_signed = kernel is None or not as_kernel(kernel).needs_nonnegative
        self.names = feature_names(models.features) or recipes.suited_features(images, is_signed)
        self._kinds = {name.partition(":")[0] for name in self.names}
        if not is_signed and self._kinds & SIGNED:
            raise InputError(
                f'`features="{min(self._kinds & SIGNED)}"` has negative values, which the {kernel} '
                'kernel cannot take. Use `features="bow"`, or another kernel.'
            )
        linear = "linear" if task == CLASSIFY else "ridge"
        self.suited = [linear, "svm"] if BACKBONE in self._kinds else ["svm"]
        if "fisher" in self._kinds or images.n_images > MOST_KERNEL_ROWS:
            self.suited = [linear]
        self.as_histograms = False
        first = self.candidate(families_tried(models, self.suited)[0])
        self.as_histograms = self._kinds <= HISTOGRAMS and _takes_histograms(first)
        self.tried = [self.candidate(family) for family in families_tried(models, self.suited)]

    def features(self, is_open: bool) -> ImageFeatures:
        """While the choice `is_open`, it has further parts."""
        room = min(_MOST_BYTES, _MEMORY_SHARE * available_memory())
        most = int(room / 4 / self._images.n_images)
        most = most if _by_products(self.tried[0]) else min(most, _MOST_COLUMNS)
        names = recipes.worth_trying(self.names, self._images, most) if is_open else self.names
        seed = self._models.seed
        return recipes.features_for(names, self._images, most, self.as_histograms, seed)

    def candidate(self, family: str) -> Candidate:
        found = candidate_for(family, self._task, self._models, self._presets(family))
        found = found.replace(scales_target=self._task != CLASSIFY and family == "svm")
        scale = scaling_for_kernel(found.kernel, self._models.scale)
        if self._models.scale not in ("auto", "none"):
            return found.replace(preprocessing=(("scale", ColumnScaler(scale)),))
        if self.as_histograms and not _takes_histograms(found):
            return found.replace(preprocessing=(("root", HellingerMap()),))
        return found

    def _presets(self, family: str) -> dict[str, str]:
        given, presets = self._models.parameters, dict[str, str]()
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


def _takes_histograms(candidate: Candidate) -> bool:
    return candidate.kernel is not None and as_kernel(candidate.kernel).needs_nonnegative


def _by_products(candidate: Candidate) -> bool:
    return FAMILIES[candidate.family].by_products


def _sees_only_products(candidate: Candidate) -> bool:
    """Whether rotating the features, or adding ones that are always zero, changes nothing."""
    own = candidate.parameters
    if candidate.preprocessing or not _by_products(candidate):
        return False
    if "kernel" in own:
        is_known = isinstance(own["kernel"], str) and own["kernel"] in _KERNELS_OF_PRODUCTS
        counts_columns = isinstance(own["gamma"], str | None) and "gamma" not in candidate.tuned
        ranks_by_distance = candidate.family == "knn" and own["kernel"] == "rbf"
        ignores_gamma = ranks_by_distance or own["kernel"] in ("linear", "cosine")
        return is_known and (ignores_gamma or not counts_columns)
    has_l1 = own.get("penalty") in ("l1", "elasticnet") or own.get("l1_ratio")
    return not (has_l1 or own.get("positive"))


def _only_for(copes: Callable[[Candidate], bool], wide: Preparation) -> Preparation:
    """A comparison leaves out the families for which these features were not made."""

    def candidate(family: str) -> Candidate:
        if not copes(found := wide.candidate(family)):
            raise InputError(
                f"{wide.examples.X.shape[1]:,} features are too many to compare it on. Try it "
                f'alone, with train `model="{family}"`.'
            )
        return found

    return dataclasses.replace(wide, candidate=candidate)


def _in_span(
    plain: Preparation, coordinates: np.ndarray, models: ModelOptions, resources: Resources
) -> Preparation:
    def candidate(family: str) -> Candidate:
        found = plain.candidate(family)
        if isinstance(found.estimator, LinearSVC) and models.parameters.keys() <= {"class_weight"}:
            return found.replace(estimator=_dual_of(found.estimator))
        return found

    def fit(winner: Candidate) -> tuple[Pipeline, Examples]:
        if winner.family == "linear" and isinstance(winner.estimator, SVC):
            primal = plain.candidate("linear").settled({"C": winner.estimator.C}, preprocessing=())
            winner = winner.replace(estimator=primal.estimator)
        return fit_pipeline(winner, plain.examples, resources, models.device), examples

    examples = dataclasses.replace(plain.examples, X=coordinates)
    return dataclasses.replace(plain, examples=examples, candidate=candidate, fit=fit)


def _dual_of(model: LinearSVC) -> SVC:
    """The same problem for the kernel solver, whose folds and values of C share their products.

    The kernel is the linear one, under a name that the search makes a table of.
    """
    names = ("C", "loss", "multi_class", "penalize_intercept", "class_weight", "random_state")
    same = {name: value for name, value in model.get_params().items() if name in names}
    return SVC(kernel="poly", degree=1, gamma=1.0, coef0=0.0, **same)
