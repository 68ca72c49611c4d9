"""A table's preparation: its columns' roles, and the encodings and models that suit it."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from widemargin.auto.columns.encoder import TableEncoder
from widemargin.auto.columns.roles import ROLES, survey
from widemargin.auto.columns.weights import ColumnWeights
from widemargin.auto.contenders import Contender, Steps, contender_for
from widemargin.auto.examples import Examples
from widemargin.auto.families import CLASSIFY, FAMILIES, REGRESS
from widemargin.auto.giveaways import warn_of_giveaways
from widemargin.auto.preparation import Preparation, scaling_for_kernel
from widemargin.auto.request import Request
from widemargin.auto.splits.plan import plan_table
from widemargin.auto.wording import names_text
from widemargin.readers.table import Table
from widemargin.readers.tables.names import resolve_column
from widemargin.runtime.errors import InputError

_SAMPLE_ROWS = 5000
_MOST_WEIGHTED_COLUMNS = 400
_FEWEST_WEIGHTED_ROWS = 100
_MOST_RIDGE_ROWS = 25_000  # kernel ridge keeps every row, and its cost grows fastest
_MOST_TEXT_KERNEL_ROWS = 20_000
_MOST_FOREST_ROWS = 200_000
_MOST_BOOSTED_CLASSES = 50  # boosting grows a tree for each class in each round


def prepare_table(examples: Examples, request: Request) -> Preparation:
    given = _given_roles(examples.X, request.types)
    table = examples.X
    roles, set_aside = survey(table, given)
    examples = dataclasses.replace(examples, X=table, set_aside=examples.set_aside | set_aside)
    examples, split = plan_table(examples, roles, list(given), request)
    roles = {name: role for name, role in roles.items() if name not in examples.set_aside}
    warn_of_giveaways(examples, {name: roles[name] for name in roles if name != split.time})
    spread_out = np.linspace(0, len(table) - 1, min(len(table), _SAMPLE_ROWS)).astype(np.intp)
    probe = TableEncoder(roles).fit(table[spread_out])
    facts = [("Columns", _roles_text(roles))]
    if examples.set_aside:
        facts.append(("Set aside", _reasons_text(examples.set_aside)))

    def contender(family: str) -> Contender:
        # On tables, the exponential kernel's sharp peak follows uneven data better.
        # Its width trades almost exactly against alpha, so one of them is enough to tune.
        is_open = family == "kernel-ridge" and "kernel" not in request.parameters
        presets = {"kernel": "exponential", "gamma": "scale"} if is_open else {}
        return _encoded(
            contender_for(family, examples.task, request, presets), probe, examples, request
        )

    return Preparation(examples, contender, _suited(examples, probe.is_sparse), split, facts=facts)


def _given_roles(table: Table, types: Mapping[str, str]) -> dict[str, str]:
    given = {}
    for text, role in types.items():
        name = resolve_column(table.schema, str(text), "--type")
        if role not in ROLES:
            raise InputError(f"--type takes one of {', '.join(ROLES)}; got {role!r}.")
        if name not in table.columns:
            raise InputError(f"--type names {name!r}, but that column is not a feature.")
        given[name] = role
    return given


def _encoded(
    found: Contender, probe: TableEncoder, examples: Examples, request: Request
) -> Contender:
    def front(**options: Any) -> Steps:
        return (("columns", TableEncoder(probe.roles, **options)),)

    sees, kernel = FAMILIES[found.family].sees, getattr(found.estimator, "kernel", None)
    if kernel == "precomputed":
        raise InputError("A precomputed kernel needs a matrix: a LIBSVM or .npz file.")
    scale = scaling_for_kernel(kernel, request.scale)
    # Plain trees keep the target's units, which their printed rules show.
    has_units = sees != "order" or hasattr(found.estimator, "tol")
    found = found.replace(scales_target=examples.task == REGRESS and has_units)
    if sees == "order":
        scale = "none" if scale == "auto" else scale
        return found.replace(front=front(scale=scale, tame=False, keep_gaps=True))
    if scale != "auto":
        return found.replace(front=front(scale=scale, tame=False))
    found = found.replace(front=front())
    if not (found.tuned and probe.numbers_.width):
        return found
    if sees == "values":  # a straight line in a skewed column is bent by taming
        return found.replace(other_fronts=(front(tame=False),) if probe.tamed_columns else ())
    width = len(probe.get_feature_names_out())
    may_weigh = 1 < width <= _MOST_WEIGHTED_COLUMNS and len(examples.y) >= _FEWEST_WEIGHTED_ROWS
    weights = ("weights", ColumnWeights(examples.task, request.seed))
    return found.replace(
        other_fronts=(front(scale="minmax", tame=False),),  # for columns of one kind, as pixels
        additions=(weights,) if may_weigh and not probe.is_sparse else (),
    )


def _suited(examples: Examples, is_sparse: bool) -> list[str]:
    n_rows, is_classes = len(examples.y), examples.task == CLASSIFY
    plain = "logistic" if is_classes else "ridge"
    suits = {
        "svm": n_rows <= _MOST_TEXT_KERNEL_ROWS or not is_sparse,
        "kernel-ridge": not is_classes and n_rows <= _MOST_RIDGE_ROWS and not is_sparse,
        plain: True,
        "boost": not is_classes or len(examples.classes) <= _MOST_BOOSTED_CLASSES,
        "forest": n_rows <= _MOST_FOREST_ROWS and not is_sparse,
    }
    names = [name for name, is_suited in suits.items() if is_suited]
    return sorted(names, key=lambda name: is_sparse and name != plain)


def _roles_text(roles: Mapping[str, str]) -> str:
    counts = Counter(roles.values())
    words = {"number": "numbers", "category": "categories", "date": "dates", "text": "of text"}
    return ", ".join(
        f"{count:,} {role if count == 1 and role != 'text' else words[role]}"
        for role in ROLES
        if (count := counts[role])
    )


def _reasons_text(reasons: Mapping[str, str]) -> str:
    by_reason = defaultdict(list)
    for name, reason in reasons.items():
        by_reason[reason].append(name)
    return "; ".join(f"{names_text(names)} ({reason})" for reason, names in by_reason.items())
