"""A table's preparation: its columns' roles, and the encodings and models that suit it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.preprocessing.columns.roles import survey
from widemargin.readers.table import Table
from widemargin.readers.tables.names import resolve_column
from widemargin.runtime.errors import InputError
from widemargin.train.examples import Examples
from widemargin.train.families import CLASSIFY, FAMILIES, REGRESS
from widemargin.train.plans.candidates import Candidate, Steps, candidate_for
from widemargin.train.plans.giveaways import warn_of_giveaways
from widemargin.train.plans.preparation import Preparation, scaling_for_kernel
from widemargin.train.plans.splitting import plan_table
from widemargin.train.request import ModelOptions, SplitOptions

_SAMPLE_ROWS = 5000
_MOST_SVM_ROWS = 3000  # beyond these it adds little to the metric kernel, at a growing cost
_MOST_TEXT_SVM_ROWS = 20_000
_FEW_CLASSES = 8


def prepare_table(
    examples: Examples, types: Mapping[str, str], models: ModelOptions, splitting: SplitOptions
) -> Preparation:
    table = examples.table
    given = _given_roles(table, types)
    roles, set_aside = survey(table, given)
    examples = dataclasses.replace(examples, set_aside=examples.set_aside | set_aside)
    examples, split = plan_table(examples, roles, list(given), splitting)
    roles = {name: role for name, role in roles.items() if name not in examples.set_aside}
    warn_of_giveaways(examples, {name: roles[name] for name in roles if name != split.time})
    spread_out = np.linspace(0, len(table) - 1, min(len(table), _SAMPLE_ROWS)).astype(np.intp)
    probe = TableEncoder(roles).fit(table[spread_out])

    def candidate(family: str) -> Candidate:
        # On tables, the exponential kernel's sharp peak follows uneven data better.
        # Its width trades almost exactly against alpha, so one of them is enough to tune.
        is_open = family == "kernel-ridge" and "kernel" not in models.parameters
        presets = {"kernel": "exponential", "gamma": "scale"} if is_open else {}
        return _encoded(
            candidate_for(family, examples.task, models, presets), probe, examples, models
        )

    return Preparation(examples, candidate, _suited(examples, probe.is_sparse), split, roles=roles)


def _given_roles(table: Table, types: Mapping[str, str]) -> dict[str, str]:
    given = {}
    for text, role in types.items():
        name = resolve_column(table.schema, str(text), "`types`")
        if name not in table.columns:
            raise InputError(f"`types` names {name!r}, but that column is not a feature.")
        given[name] = role
    return given


def _encoded(
    found: Candidate, probe: TableEncoder, examples: Examples, models: ModelOptions
) -> Candidate:
    def encoder(**options: Any) -> Steps:
        return (("columns", TableEncoder(probe.roles, **options)),)

    sees, kernel = FAMILIES[found.family].sees, found.kernel
    if kernel == "precomputed":
        raise InputError("A precomputed kernel needs a matrix: a LIBSVM or .npz file.")
    scale = scaling_for_kernel(kernel, models.scale)
    # Plain trees keep the target's units, which their printed rules show.
    has_units = sees != "order" or "tol" in found.parameters or found.log1p
    found = found.replace(scales_target=examples.task == REGRESS and has_units)
    if sees == "order":
        scale = "none" if scale == "auto" else scale
        if found.family != "boost":  # whose rules, if printed, name each level
            return found.replace(preprocessing=encoder(scale=scale, compress=False, keep_gaps=True))
        found.estimator.set_params(categorical_features=probe.code_columns or None)
        return found.replace(preprocessing=encoder(scale=scale, compress=False, codes=True))
    if scale != "auto":
        return found.replace(preprocessing=encoder(scale=scale, compress=False))
    found = found.replace(preprocessing=encoder())
    if not (found.tuned and probe.numbers_.width):
        return found
    if sees == "values":  # a straight line in a skewed column is bent by compression
        return found.replace(
            other_preprocessing=(encoder(compress=False),) if probe.compressed_columns else ()
        )
    alike = encoder(scale="minmax", compress=False)  # for columns of one kind, as pixels
    return found.replace(other_preprocessing=(alike,))


def _suited(examples: Examples, is_sparse: bool) -> list[str]:
    """The cheapest first."""
    is_classes = examples.task == CLASSIFY
    suits = {
        "logistic" if is_classes else "ridge": True,
        "boost": True,
        "metric-kernel": not is_sparse,
        "svm": len(examples.y) <= (_MOST_TEXT_SVM_ROWS if is_sparse else _MOST_SVM_ROWS),
    }
    names = [name for name, is_suited in suits.items() if is_suited]
    has_many = (
        is_classes and len(examples.classes) > _FEW_CLASSES
    )  # which make boosting the dearest
    return sorted(names, key=lambda name: has_many and name == "boost")
