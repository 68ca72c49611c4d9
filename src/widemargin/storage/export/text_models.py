"""A model's parts as a LIBSVM or a LIBLINEAR model. `notes` collects what the user must know."""

import math
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from widemargin.kernels.compute.layout import to_dense
from widemargin.kernels.external import Precomputed
from widemargin.kernels.standard import RBF, Linear
from widemargin.models.calibration import Sigmoids, Softmax
from widemargin.models.voting import class_pairs
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.readers.table import NUMBER
from widemargin.runtime.errors import ModelFileError
from widemargin.runtime.memory import require_memory
from widemargin.runtime.words import names_text
from widemargin.storage.export.parts import Link, Mean, Parts
from widemargin.storage.export.scalings import Scaling, clipping_of, scaling_of
from widemargin.storage.export.sums import Sums, check_rounding
from widemargin.storage.libsvm.estimators import ImportedModel
from widemargin.storage.libsvm.linear_model import LiblinearModel
from widemargin.storage.libsvm.ranges import Ranges, Stretch
from widemargin.storage.libsvm.svm_model import KERNELS, SvmModel
from widemargin.storage.libsvm.text import MAX_INTEGER

# LIBLINEAR normalises each class's sigmoid. This far down a sigmoid is an exponential, so scores
# that are all lowered by this much give the softmax, and the same labels.
_SOFTMAX_SHIFT = 300.0
_SCALED_DIGITS = 6
_FROM_ONE = "The training file numbered its features from 0, but {} needs them numbered from 1."


def to_libsvm(parts: Parts, notes: list[str], with_ranges: bool) -> tuple[SvmModel, Ranges | None]:
    own = parts.estimator.model_ if isinstance(parts.estimator, ImportedModel) else None
    if isinstance(own, SvmModel) and not (parts.steps or parts.decision or with_ranges):
        return own, None
    sums, scaling, ranges = _checked_sums(parts), _scaling(parts, notes), None
    if not (sums.is_linear or type(sums.kernel) in KERNELS.values()):
        raise ModelFileError(
            f"its kernel is {sums.kernel!r}, and LIBSVM has only the linear, polynomial, Gaussian "
            "and sigmoid kernels. Train with one of those, or with kernel='precomputed'"
        )
    if scaling is not None and isinstance(sums.kernel, Precomputed):
        raise ModelFileError("it scales a precomputed kernel. Train on the scaled values")
    if with_ranges:
        if scaling is None:
            raise ModelFileError("it does not scale its features, so leave out the range file")
        culprit = f"the {_SCALED_DIGITS} digits that svm-scale writes"
        check_rounding(sums.change_from(_SCALED_DIGITS), sums.unit(parts.task), culprit)
        ranges, base = _ranges(scaling), parts.base
        parts = replace(parts, base=1)
        notes.append("This model expects data that went through svm-scale -r with the range file.")
        notes.extend([] if base else [_FROM_ONE.format("svm-scale")])
    elif scaling is not None:
        sums = _folded(sums, scaling, parts.task)
    if parts.task != "classify":
        return _svm_model(parts, _as_expansion(sums)), ranges
    _check_decision(parts, notes, "svm-predict", isinstance(parts.link, Sigmoids | Softmax))
    if parts.pairwise and not parts.libsvm_ties and parts.decision is None:
        notes.append(
            "LIBSVM gives a tied vote to the first of the classes, where this model goes by their "
            "scores, so a few rows may differ. SVC(break_ties=False) has LIBSVM's rule."
        )
    return _svm_classifier(parts, sums), ranges


def _svm_classifier(parts: Parts, sums: Sums) -> SvmModel:
    labels = _integer_labels(parts.classes)
    slopes, shifts = _pair_sigmoids(parts.link)
    if len(labels) > 2:
        sums = _pairs_from_pairs(sums, len(labels)) if parts.pairwise else _pairs_from_classes(sums)
    else:
        # LIBSVM's score is positive for its first label, and 0 goes to the second.
        sums = _by_sign(_as_expansion(sums.stretched(-1) if parts.libsvm_ties else sums))
        if not parts.libsvm_ties:
            labels, shifts = labels[::-1], None if shifts is None else -shifts
    model = _svm_model(parts, sums)
    return replace(model, labels=labels, per_class=sums.per_class, prob_a=slopes, prob_b=shifts)


def to_liblinear(parts: Parts, notes: list[str]) -> LiblinearModel:
    own = parts.estimator.model_ if isinstance(parts.estimator, ImportedModel) else None
    if isinstance(own, LiblinearModel) and not (parts.steps or parts.decision):
        return own
    if not (sums := _checked_sums(parts)).is_linear:
        raise ModelFileError(
            f"its kernel is {sums.kernel!r}, and LIBLINEAR holds only linear models. "
            "Export to libsvm or onnx, or train with --model linear"
        )
    if parts.pairwise:
        raise ModelFileError(
            "it votes over pairs of classes, and LIBLINEAR has one score for each class. Export to "
            "libsvm or onnx, or train with multi_class='ovr'"
        )
    scaling = _scaling(parts, notes)
    sums = sums.as_weights() if scaling is None else _folded(sums, scaling, parts.task)
    notes.extend([] if parts.base else [_FROM_ONE.format("LIBLINEAR")])
    _check_room(math.prod(sums.coef.shape))
    if parts.task == "classify":
        return _liblinear_classifier(parts, sums, notes)
    if parts.task == "detect":
        notes.append("A one-class model needs LIBLINEAR 2.40 or newer.")
    has_corner = parts.parameter("loss", "epsilon_insensitive") == "epsilon_insensitive"
    is_ridge = "Ridge" in parts.name
    kind = "L2R_L1LOSS_SVR_DUAL" if has_corner and not is_ridge else "L2R_L2LOSS_SVR"
    kind = "ONECLASS_SVM" if parts.task == "detect" else kind
    return LiblinearModel(kind, to_dense(sums.coef).T, sums.intercepts)


def _liblinear_classifier(parts: Parts, sums: Sums, notes: list[str]) -> LiblinearModel:
    labels, link = _integer_labels(parts.classes), parts.link
    logits = _as_logits(sums, link, by_probabilities=parts.decision is not None)
    is_logistic, sums = logits is not None, logits or sums
    _check_decision(parts, notes, None, is_logistic)
    if len(labels) == 2:
        sums, labels = (sums.stretched(-1), labels) if parts.libsvm_ties else (sums, labels[::-1])
    kind = _solver_type(parts, is_logistic)
    return LiblinearModel(kind, to_dense(sums.coef).T, sums.intercepts, labels)


def _as_logits(sums: Sums, link: Link, by_probabilities: bool) -> Sums | None:
    """Scores from which LIBLINEAR gets both the model's probabilities and its labels, if any."""
    if isinstance(link, Sigmoids):
        slope, shift, lowered = -link.A[0], link.B, 0.0
    elif isinstance(link, Softmax):
        slope, shift, lowered = link.slope, link.offsets, _SOFTMAX_SHIFT
    else:
        return sums if link == "logistic" else None
    keeps_labels = by_probabilities or (slope > 0 and not shift.any())
    return sums.stretched(slope, shift - lowered) if keeps_labels else None


def _solver_type(parts: Parts, is_logistic: bool) -> str:
    """The nearest of LIBLINEAR's. Only whether it is logistic matters to predictions."""
    is_sparse = parts.parameter("penalty") == "l1" or parts.parameter("l1_ratio") == 1
    if is_logistic:
        return "L1R_LR" if is_sparse else "L2R_LR"
    if parts.parameter("multi_class") == "crammer_singer" and len(parts.classes) > 2:
        return "MCSVM_CS"
    if is_sparse:
        return "L1R_L2LOSS_SVC"
    return "L2R_L1LOSS_SVC_DUAL" if parts.parameter("loss") == "hinge" else "L2R_L2LOSS_SVC"


def _checked_sums(parts: Parts) -> Sums:
    if not isinstance(parts.scores, Sums):
        has_log = isinstance(parts.scores, Mean) and parts.scores.limits is not None
        what = "learned the target's logarithm" if has_log else f"is a {parts.name}"
        raise ModelFileError(f"it {what}. Export to onnx, or train with --model svm or linear")
    if parts.task == "regress" and len(parts.scores.intercepts) > 1:
        raise ModelFileError("it predicts several targets, and the format holds one. Use onnx")
    return parts.scores


def _check_decision(parts: Parts, notes: list[str], tool: str | None, keeps_link: bool) -> None:
    """`tool` is the predictor, if it decides by probabilities only when asked to."""
    decision = parts.decision
    if decision is not None and (decision.costs is not None or decision.priors is not None):
        raise ModelFileError(
            "it decides by costs or priors, which the format has no place for. Export to onnx, or "
            "train without them"
        )
    if decision is not None and not keeps_link:
        raise ModelFileError(
            "it decides by probabilities of a form that the format does not have. Export to onnx, "
            "or train without --probability"
        )
    if decision is not None and tool:
        notes.append(f"This model decides by its probabilities: run {tool} with -b 1.")
    if parts.link and not keeps_link:
        notes.append("The format cannot hold this model's probabilities. ONNX can.")


def _pair_sigmoids(link: Link) -> tuple[np.ndarray | None, np.ndarray | None]:
    """A softmax is a sigmoid of each pair's difference, and coupling gives it back."""
    if isinstance(link, Softmax):
        first, second = class_pairs(len(link.offsets)).T
        return np.full(len(first), -link.slope), link.offsets[second] - link.offsets[first]
    return (link.A, link.B) if isinstance(link, Sigmoids) else (None, None)


def _integer_labels(classes: np.ndarray) -> np.ndarray:
    numbers = []
    for label in classes.tolist():
        try:
            number = float(label)
        except (TypeError, ValueError):
            number = math.nan
        if not (number.is_integer() and abs(number) <= MAX_INTEGER) or number in numbers:
            raise ModelFileError(
                f"it has the label {label!r}, and the format's labels are distinct whole numbers "
                f"up to {MAX_INTEGER:,}. Export to onnx, or number the classes before training"
            )
        numbers.append(number)
    return np.array(numbers, np.int64)


def _scaling(parts: Parts, notes: list[str]) -> Scaling | None:
    """All the steps as one, or None if they change nothing."""
    whole = None
    for step in parts.steps:
        if isinstance(step, TableEncoder):
            own: Scaling | None = _table_scaling(step, notes)
        else:
            own = None if clipping_of(step) else scaling_of(step)
        whole = whole.then(own) if whole and own else own
        if whole is None:
            raise ModelFileError(
                f"its {type(step).__name__} step does more than shift and stretch columns, which "
                "is all that the format can take in. Export to onnx, or train on a numeric "
                "LIBSVM or npz file that has been through that step"
            )
    return whole if whole and (whole.centre.any() or (whole.factor != 1).any()) else None


def _table_scaling(encoder: TableEncoder, notes: list[str]) -> Scaling:
    numbers, names = encoder.numbers_, np.array(list(encoder.roles), object)
    others = [name for name, role in encoder.roles.items() if role != NUMBER]
    if others or numbers.flagged.any():
        problem = "does not hold numbers" if others else "has missing cells"
        raise ModelFileError(
            f"its column {(others or names[numbers.flagged])[0]!r} {problem}, and the format has "
            "no place for that column's encoding. Export to onnx, which has"
        )
    if numbers.knee.any():
        raise ModelFileError(
            f"it draws in the long tail of its column {names[numbers.knee > 0][0]!r}, which the "
            "format cannot. Export to onnx, or train with --scale standard"
        )
    notes.append(f"Features 1 to {len(names):,} are the columns {names_text(names.tolist())}.")
    return Scaling(numbers.centre, np.where(numbers.spread < 1e308, 1 / numbers.spread, 0.0))


def _ranges(scaling: Scaling) -> Ranges:
    """Limits of -1 and 1, or of 0 and 1 if that keeps zeros at zero."""
    kept = np.flatnonzero(scaling.factor)
    centre, spread = scaling.centre[kept], 1 / scaling.factor[kept]
    lower = -1.0 if centre.any() else 0.0
    return Ranges(kept + 1, Stretch(lower, 1.0, centre + lower * spread, centre + spread))


def _folded(sums: Sums, scaling: Scaling, task: str) -> Sums:
    """The same scores from unscaled rows.

    Weights take in any scaling, an inner product any stretch, and a distance a shift and one
    common stretch.
    """
    kernel, (centre, factor) = sums.kernel, scaling
    if sums.is_linear:
        sums = sums.as_weights()
        weights = sums.coef @ sp.diags_array(factor)
        terms = abs(weights) @ np.abs(centre)
        check_rounding(float(np.finfo(np.float64).eps * terms.max()), sums.unit(task))
        return Sums(weights, sums.intercepts - weights @ centre)
    if isinstance(kernel, RBF) and factor[0] and (factor == factor[0]).all():
        vectors = sums.vectors.astype(np.float64) / factor[0]
        vectors = to_dense(vectors) + centre if centre.any() else vectors
        return replace(sums, kernel=RBF(kernel.gamma * factor[0] ** 2), vectors=vectors)
    if not isinstance(kernel, RBF) and not centre.any():
        return replace(sums, vectors=sums.vectors @ sp.diags_array(factor))
    raise ModelFileError(
        "it scales its features before the kernel, and a LIBSVM model cannot. Add --ranges FILE "
        "(ranges= in Python) to write that scaling for svm-scale -r, or train with --scale none"
    )


def _as_expansion(sums: Sums) -> Sums:
    """Weights become the vectors of a linear kernel."""
    if sums.kernel is not None:
        return sums
    return Sums(np.eye(len(sums.intercepts)), sums.intercepts, Linear(), sums.coef)


def _by_sign(sums: Sums) -> Sums:
    """Two classes: the vectors that speak for the first label come first."""
    first, second = np.flatnonzero(sums.coef[0] > 0), np.flatnonzero(sums.coef[0] < 0)
    order, counts = np.concatenate([first, second]), np.array([len(first), len(second)])
    return replace(sums, coef=sums.coef[:, order], vectors=sums.vectors[order], per_class=counts)


def _pairs_from_pairs(sums: Sums, count: int) -> Sums:
    """A pair's weights become a vector of its first class."""
    if sums.per_class is not None:
        return sums
    pairs = class_pairs(count)
    if sums.kernel is not None:  # landmarks serve every pair, so each first class gets a copy
        size = sums.coef.shape[1]
        _check_room((count - 1) * (count * size + sums.vectors.size))
        lines = np.zeros((count - 1, count - 1, size))
        lines[pairs[:, 1] - 1, pairs[:, 0]] = sums.coef
        copies = sums.vectors[np.tile(np.arange(size), count - 1)]
        per_class = size * (np.arange(count) < count - 1)
        return Sums(lines.reshape(count - 1, -1), sums.intercepts, sums.kernel, copies, per_class)
    _check_room(count * len(pairs))
    coef = np.zeros((count - 1, len(pairs)))
    coef[pairs[:, 1] - 1, np.arange(len(pairs))] = 1
    return Sums(coef, sums.intercepts, Linear(), sums.coef, np.arange(count)[::-1])


def _pairs_from_classes(sums: Sums) -> Sums:
    """Each pair's score is the difference of its classes', so the highest wins all its votes."""
    sums, count = _as_expansion(sums), len(sums.intercepts)
    owners, used = sums.coef.nonzero()
    _check_room(count * len(used))
    signs = np.where(np.arange(count - 1)[:, None] >= owners, 1.0, -1.0)
    first, second = class_pairs(count).T
    return Sums(
        signs * sums.coef[owners, used],
        sums.intercepts[first] - sums.intercepts[second] + 1e-300,  # a tie goes to the first
        sums.kernel,
        sums.vectors[used],
        np.bincount(owners, minlength=count),
    )


def _svm_model(parts: Parts, sums: Sums) -> SvmModel:
    has_nu = parts.parameter("nu") is not None
    kind = {
        "classify": "nu_svc" if has_nu else "c_svc",
        "regress": "nu_svr" if has_nu else "epsilon_svr",
        "detect": "one_class",
    }[parts.task]
    vectors = sums.vectors
    if not isinstance(sums.kernel, Precomputed):
        vectors = sp.csr_matrix(vectors.astype(np.float64))
        vectors.sum_duplicates()
        if not np.isfinite(vectors.data).all():
            raise ModelFileError("its scaling makes a support vector too large for a float")
    assert sums.kernel is not None
    return SvmModel(kind, sums.kernel, vectors, sums.coef, -sums.intercepts, base=parts.base)


def _check_room(numbers: int) -> None:
    job = f"a file of {numbers:,} numbers"
    require_memory(32 * numbers, job, "Use widemargin's own format", ModelFileError)
