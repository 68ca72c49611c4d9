"""Which settings are tried: a first one of each family, and more only where that family helps.

What is tried depends on the data and the seed alone, until the time runs short.
"""

from collections.abc import Sequence

import numpy as np
from scipy.stats import skew

from widemargin.train.blending.library import Library, Member, Setting
from widemargin.train.examples import Examples
from widemargin.train.families import FAMILIES, REGRESS
from widemargin.train.plans.candidates import Candidate
from widemargin.train.plans.spaces import Axis, axes_for
from widemargin.train.request import Parameters

_SKEWED = 1.0
_HELPS = 0.1  # a family's share of the weight
_CLOSE = 1.1  # times the least loss
_WORTH_A_STEP = 0.998  # of the loss
_STRIDE = 2  # powers of two
_AXIS_ROWS = 2000
_FEW_CLASSES = 8
_LONG_STEPS = {"learning_rate": 0.2, "n_estimators": 600}  # for boosting with more classes
_MANY_ROWS = 12_000
_FINE_CUTS = {"max_bins": 255, "max_thresholds": None, "max_features": 0.4, "max_leaf_nodes": 24}
_SKETCH = {"n_landmarks": 500}  # the exact kernel's time grows with the square of the rows


def explore(library: Library, candidates: Sequence[Candidate]) -> None:
    """The candidates come the cheapest first. The first two also try a log target."""
    forms = (False, True) if _is_skewed(library.examples) and not candidates[0].log1p else (False,)
    cheapest = _variants(candidates[0]) if len(candidates) > 1 else candidates[:1]
    opening = [*cheapest, *candidates[1:2]]
    library.add(*(_settings(library, each, log)[0] for each in opening for log in forms))
    log = sum(w for m, w in _weighted(library) if m.setting.log_target) >= 0.5
    library.add(*(_settings(library, each, log)[0] for each in candidates[2:]))
    for candidate in sorted(candidates, key=lambda each: -_share(library, each.family)):
        own = [member for member in library.members if member.family == candidate.family]
        if not own:
            continue
        best, least = min(own, key=lambda m: m.loss), min(m.loss for m in library.members)
        is_close = best.loss <= _CLOSE * least and "n_landmarks" not in best.setting.parameters
        if _share(library, candidate.family) < _HELPS and not is_close and len(candidates) > 1:
            continue
        if FAMILIES[candidate.family].settings:
            library.add(*_settings(library, candidate, log)[1:])
        else:
            _climb(library, best)


def _settings(library: Library, candidate: Candidate, log: bool) -> list[Setting]:
    family, ending = candidate.family, ", log target" * log
    listed = FAMILIES[family].settings or {
        family: {axis.name: axis.value(axis.usual) for axis in _axes(library, candidate)}
    }
    if len(library.sample.y) > _MANY_ROWS and family == "boost":  # which need no random cuts
        listed = listed | {family: listed[family] | _FINE_CUTS}
    if len(library.sample.y) > _MANY_ROWS and family == "metric-kernel":
        listed = {f"{family} (landmarks)": listed[family] | _SKETCH, family: listed[family]}
    is_slow = family == "boost" and library.n_classes > _FEW_CLASSES
    return [
        Setting(name + ending, candidate, own | _LONG_STEPS if is_slow else own, log)
        for name, own in listed.items()
    ]


def _variants(candidate: Candidate) -> list[Candidate]:
    """With its own preprocessing, and then with each other."""
    every = (candidate.preprocessing, *candidate.other_preprocessing)
    return [candidate.replace(preprocessing=each, other_preprocessing=()) for each in every]


def _climb(library: Library, best: Member) -> None:
    """The other preprocessing, then along each axis in turn, for as long as the loss falls."""

    def improves(candidate: Candidate, parameters: Parameters) -> bool:
        nonlocal best
        tried = best.setting._replace(candidate=candidate, parameters=parameters)
        better = [m for m in library.add(tried) if m.loss < _WORTH_A_STEP * best.loss]
        best = better[0] if better else best
        return bool(better)

    for other in _variants(best.setting.candidate)[1:]:
        improves(other, _settings(library, other, False)[0].parameters)
    candidate = best.setting.candidate
    for axis in _axes(library, candidate):
        for stride in (-_STRIDE * axis.simpler, _STRIDE * axis.simpler):
            power = axis.usual + stride
            while power in axis.allowed and improves(
                candidate, {**best.setting.parameters, axis.name: axis.value(power)}
            ):
                power += stride
            if power != axis.usual + stride:
                break


def _axes(library: Library, candidate: Candidate) -> list[Axis]:
    X = library.features(candidate)[1]
    X = X[:: max(1, X.shape[0] // _AXIS_ROWS)]
    standardised = np.resize([-1.0, 1.0], X.shape[0])  # only the target's spread counts
    return axes_for(candidate.estimator, candidate.tuned, X, standardised, 1)


def _is_skewed(examples: Examples) -> bool:
    y = examples.y
    return examples.task == REGRESS and 0 <= y.min() < y.max() / 2 and skew(y / y.max()) > _SKEWED


def _weighted(library: Library) -> list[tuple[Member, float]]:
    return list(zip(library.members, library.weights.tolist(), strict=True))


def _share(library: Library, family: str) -> float:
    return sum(weight for member, weight in _weighted(library) if member.family == family)
