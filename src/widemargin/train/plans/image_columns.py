"""The preparation of a table's columns of images: each image is described once, for all models."""

import dataclasses
from collections.abc import Mapping
from typing import cast

import numpy as np

from widemargin.preprocessing.choices import feature_names
from widemargin.preprocessing.images import recipes
from widemargin.preprocessing.images.column import ImageColumn
from widemargin.readers.images.decoding import ImageFacts, survey_images, warn_of_broken
from widemargin.readers.table import IMAGE, Texts
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import available_memory, thread_count
from widemargin.train.examples import Examples
from widemargin.train.plans.descriptors import choose_descriptors
from widemargin.train.plans.splitting import SplitPlan, with_image_copies
from widemargin.train.request import OFF, Request
from widemargin.vision.near_copies import find_near_copies

_MOST_WIDTH = 20_480  # several models are tried on these, each in all folds
_MEMORY_SHARE, _MOST_BYTES = 0.04, 1 << 29
_FEWEST_IMAGES = 2
_VARIANCE = 32.0  # an image's signal is spread thinly, and one penalty serves all the columns


def describe_columns(
    examples: Examples, split: SplitPlan, roles: Mapping[str, str], request: Request
) -> tuple[Examples, SplitPlan, dict[str, ImageColumn]]:
    """Rows that show one picture become copies of each other."""
    if examples.overflow is not None:
        raise InputError(f"{examples.overflow.reason}, and a column of images needs it there.")
    columns = {}
    for name in (name for name, role in roles.items() if role == IMAGE):
        examples, split, columns[name] = _described(examples, split, name, len(roles), request)
    return examples, split, columns


def _described(
    examples: Examples, split: SplitPlan, name: str, n_columns: int, request: Request
) -> tuple[Examples, SplitPlan, ImageColumn]:
    column, resources = cast(Texts, examples.table.columns[name]), request.resources
    threads = thread_count(resources.n_jobs)
    codes, firsts = np.unique(column.codes, return_index=True)
    codes, firsts = codes[codes >= 0], firsts[codes >= 0]
    found = survey_images(column.values[codes].tolist(), threads)
    warn_of_broken(found, "Used the other columns alone in place of")
    is_whole = np.array([isinstance(each, ImageFacts) for each in found], bool)
    if is_whole.sum() < _FEWEST_IMAGES:
        raise InputError(f"Column {name!r} has too few images that can be read. Use `ignore`.")
    codes, firsts, paths = codes[is_whole], firsts[is_whole], column.values[codes[is_whole]]
    images = recipes.Collection.of([each for each in found if isinstance(each, ImageFacts)])
    room = min(_MOST_BYTES, _MEMORY_SHARE * available_memory())
    most, given = (
        min(_MOST_WIDTH, int(room / 4 / len(column))),
        feature_names(request.models.features),
    )
    usual = given or recipes.suited_features(images, signed=True)
    names = given or recipes.worth_trying(usual, images, most)
    step = recipes.features_for(names, images, most, False, request.models.seed)
    X = step.set_params(n_jobs=resources.n_jobs, verbose=resources.verbose).fit_transform(paths)
    step.set_params(n_jobs=None, verbose=False)
    if request.split.group != OFF:
        copies = find_near_copies(paths.tolist(), step.brightness_, threads)
        pictures = np.full(len(column.values) + 1, -1)
        pictures[codes] = np.arange(len(codes)) if copies is None else copies
        examples, split = with_image_copies(examples, split, pictures[column.codes])
    if not given:
        own = dataclasses.replace(examples.take(firsts), X=X)
        X = step.keep(choose_descriptors(step, X, own, usual, request.split, threads), X)
    return examples, split, ImageColumn(max(_VARIANCE, n_columns)).fit(step, X, column, codes)
