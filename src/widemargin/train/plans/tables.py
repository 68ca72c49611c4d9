"""A table's preparation: its columns' roles, and the encodings and models that suit it."""

import dataclasses
from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from widemargin.kernels.catalogue import as_kernel
from widemargin.preprocessing.columns.contrasts import Contrast
from widemargin.preprocessing.columns.encoder import TableEncoder
from widemargin.preprocessing.columns.roles import survey
from widemargin.preprocessing.columns.text import FEW_TERMS, character_count
from widemargin.readers.table import IMAGE, TEXT, Table, Texts
from widemargin.readers.tables.names import resolve_column
from widemargin.runtime.errors import InputError
from widemargin.train.examples import Examples
from widemargin.train.families import CLASSIFY, FAMILIES, REGRESS
from widemargin.train.plans.candidates import Candidate, Steps, candidate_for
from widemargin.train.plans.giveaways import warn_of_giveaways
from widemargin.train.plans.preparation import Preparation, scaling_for_kernel
from widemargin.train.plans.splitting import plan_table
from widemargin.train.request import ModelOptions, Request

_SAMPLE_ROWS = 5000
_MOST_SVM_ROWS = 3000  # beyond these it adds little to the metric kernel, at a growing cost
_MOST_SPARSE_SVM_ROWS = 20_000
_MOST_SVM_PRODUCTS = 5e9  # rows times all their terms: some seconds for each setting
_BOOSTED_TERMS = 100  # in a blend, whose linear model reads the rest
_SHORT_TEXT = 500  # characters, on average
_MOST_NGRAM_CHARACTERS = 3_000_000
_FEW_CLASSES = 8
_COMPONENTS, _ROWS_PER_COMPONENT = (32, 128), 10  # of an image: for trees, and beside sparse text


def prepare_table(examples: Examples, request: Request) -> Preparation:
    table, models, splitting = examples.table, request.models, request.split
    given = _given_roles(table, request.data.types)
    roles, set_aside = survey(table, given)
    examples = dataclasses.replace(examples, set_aside=examples.set_aside | set_aside)
    examples, split = plan_table(examples, roles, list(given), splitting)
    roles = {name: role for name, role in roles.items() if name not in examples.set_aside}
    warn_of_giveaways(examples, {name: roles[name] for name in roles if name != split.time})
    spread_out = np.linspace(0, len(table) - 1, min(len(table), _SAMPLE_ROWS)).astype(np.intp)
    probe = TableEncoder(roles, max_terms=FEW_TERMS).fit(table[spread_out])
    is_ours = models.model == models.scale == "auto"
    contrasts = probe.contrasts_in(table[spread_out]) if is_ours else ()
    few: dict[str, Any] = {}
    if IMAGE in roles.values():
        from widemargin.train.plans.image_columns import describe_columns  # loads Pillow

        examples, split, whole = describe_columns(examples, split, roles, request)
        count = np.clip(len(table) // _ROWS_PER_COMPONENT, 2, _COMPONENTS[probe.is_sparse])
        few = {
            name: each.reduced(cast(Texts, table.columns[name]), count)
            for name, each in whole.items()
        }
        probe.images = few if probe.is_sparse else whole

    def candidate(family: str) -> Candidate:
        # On tables, the exponential kernel's sharp peak follows uneven data better.
        # Its width trades almost exactly against alpha, so one of them is enough to tune.
        is_open = family == "kernel-ridge" and "kernel" not in models.parameters
        presets = {"kernel": "exponential", "gamma": "scale"} if is_open else {}
        if family == "svm" and _is_chosen_for_text(roles, models):
            presets = {"gamma": "scale"}  # rows of text have length 1, so the usual width suits
        found = candidate_for(family, examples.task, models, presets)
        images = probe.images if FAMILIES[family].by_products else few or None
        return _encoded(found, probe, contrasts, images, examples, models)

    return Preparation(examples, candidate, _suited(examples, probe), split, roles=roles)


def _is_chosen_for_text(roles: Mapping[str, str], models: ModelOptions) -> bool:
    return set(roles.values()) == {TEXT} and models.model == "auto" and not models.parameters


def _given_roles(table: Table, types: Mapping[str, str]) -> dict[str, str]:
    given = {}
    for text, role in types.items():
        name = resolve_column(table.schema, str(text), "`types`")
        if name not in table.columns:
            raise InputError(f"`types` names {name!r}, but that column is not a feature.")
        given[name] = role
    return given


def _encoded(
    found: Candidate,
    probe: TableEncoder,
    contrasts: tuple[Contrast, ...],
    images: Mapping[str, Any] | None,
    examples: Examples,
    models: ModelOptions,
) -> Candidate:
    def encoder(**options: Any) -> Steps:
        return (("columns", TableEncoder(probe.roles, images=images, **options)),)

    sees, kernel = FAMILIES[found.family].sees, found.kernel
    if kernel == "precomputed":
        raise InputError("A precomputed kernel needs a matrix: a LIBSVM or .npz file.")
    if images and kernel is not None and as_kernel(kernel).needs_nonnegative:
        raise InputError(
            f"A table's images give negative values, which the {kernel} kernel cannot take."
        )
    scale = scaling_for_kernel(kernel, models.scale)
    # Plain trees keep the target's units, which their printed rules show.
    has_units = sees != "order" or "tol" in found.parameters or found.log1p
    found = found.replace(scales_target=examples.task == REGRESS and has_units)
    if sees == "order":
        scale = "none" if scale == "auto" else scale
        if found.family != "boost":  # whose rules, if printed, name each level
            return found.replace(preprocessing=encoder(scale=scale, compress=False, keep_gaps=True))
        codes = [place + len(contrasts) for place in probe.code_columns]
        found.estimator.set_params(categorical_features=codes or None)
        n_texts = list(probe.roles.values()).count(TEXT)
        few = {"max_terms": _BOOSTED_TERMS // n_texts} if n_texts and models.model == "auto" else {}
        numbers = {"contrasts": contrasts} if contrasts else {"scale": scale, "compress": False}
        return found.replace(preprocessing=encoder(codes=True, **numbers, **few))
    first: dict[str, Any]
    others: list[dict[str, Any]]
    if scale != "auto":
        first, others = {"scale": scale, "compress": False}, []
    elif sees == "values":  # a straight line in a skewed column is bent by compression
        first, others = {}, [{"compress": False}] * bool(probe.compressed_columns)
    else:  # for columns of one kind, as pixels
        first, others = {}, [{"scale": "minmax", "compress": False}] * bool(probe.numbers_.width)
    if FAMILIES[found.family].by_products and (short := _short_texts(examples.table, probe.roles)):
        first, others = first | {"ngrams": short}, [first, *(o | {"ngrams": short} for o in others)]
    return found.replace(
        preprocessing=encoder(**first),
        other_preprocessing=tuple(encoder(**other) for other in others if found.tuned),
    )


def _short_texts(table: Table, roles: Mapping[str, str]) -> tuple[str, ...]:
    """Character n-grams cost far more than words, and add little where words are plenty."""
    sizes = _characters(table, roles)
    short = tuple(name for name, size in sizes.items() if size <= _SHORT_TEXT * len(table))
    return short if sum(sizes[name] for name in short) <= _MOST_NGRAM_CHARACTERS else ()


def _characters(table: Table, roles: Mapping[str, str]) -> dict[str, int]:
    texts = [name for name, role in roles.items() if role == TEXT]
    return {name: character_count(cast(Texts, table.columns[name])) for name in texts}


def _suited(examples: Examples, probe: TableEncoder) -> list[str]:
    """The cheapest first."""
    is_classes = examples.task == CLASSIFY
    table, roles, is_sparse = examples.table, probe.roles, probe.is_sparse
    sizes, short = _characters(table, roles), _short_texts(table, roles)
    terms = sum(size * (2 if name in short else 0.25) for name, size in sizes.items())
    suits = {
        "logistic" if is_classes else "ridge": True,
        "boost": len(sizes) < len(roles),  # on words alone it is slow, and far behind
        "metric-kernel": not (is_sparse and sizes),
        "svm": len(table) <= (_MOST_SPARSE_SVM_ROWS if is_sparse else _MOST_SVM_ROWS)
        and len(table) * terms <= _MOST_SVM_PRODUCTS,
    }
    names = [name for name, is_suited in suits.items() if is_suited]
    has_many = is_classes and len(examples.classes) > _FEW_CLASSES  # boosting is then the dearest
    return sorted(names, key=lambda name: has_many and name == "boost")
