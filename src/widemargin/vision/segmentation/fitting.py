"""Colour alone, texture, and texture with context: each is scored on held-out pixels, in turn."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from sklearn.base import BaseEstimator

from widemargin.runtime.errors import InputError
from widemargin.runtime.muting import muted
from widemargin.runtime.progress import Monitor
from widemargin.runtime.threads import parallel_map, single_threaded_blas
from widemargin.vision.segmentation import filters, passes, sampling
from widemargin.vision.segmentation.pixel_classifier import PixelClassifier
from widemargin.vision.segmentation.sampling import Sample
from widemargin.vision.segmentation.scores import confusion_of, mean_iou

Features = Literal["color", "texture", "context"]
COLOR, TEXTURE, CONTEXT = get_args(Features)

_POWERS = np.linspace(1, 0.4, 7)  # of the classes' shares, as priors
_WORTH_IT = 0.01  # of mean IoU, which a slower candidate must gain
_MOST_CONTEXT_CLASSES = 40

Stages = list[BaseEstimator]  # a `PixelClassifier`, or a perceptron for each pass


class Examples(NamedTuple):
    """The images, as `read(place)` gives them, and the pixels that were drawn from each.

    Attributes:
        counts: Of each class's pixels, in all these images.
        chances: That a pixel of each class had of being drawn.
        folds: Each image's, or None if pixels of the same images are held out.
        scale: By which the images shrink before they are filtered.
        priors: The user's, if there are any.
    """

    read: Callable[[int], np.ndarray]
    samples: Sequence[Sample]
    counts: np.ndarray
    chances: np.ndarray
    folds: np.ndarray | None
    scale: float
    priors: np.ndarray | None = None

    @property
    def allow_context(self) -> bool:
        """The second pass learns how far to trust the first from images that are new to that."""
        return self.folds is not None and len(self.counts) <= _MOST_CONTEXT_CLASSES


class Candidate(NamedTuple):
    """`confusion` is that of the held-out pixels, with the shares to the `power` as priors.

    Attributes:
        by_fold: The stages that did not learn from each fold.
        fit: Fits the last stage on all the pixels.
    """

    features: Features
    power: float
    confusion: np.ndarray
    by_fold: dict[int, Stages]
    fit: Callable[[], BaseEstimator]

    @property
    def score(self) -> float:
        return mean_iou(self.confusion)


def compare(
    examples: Examples, features: str, seed: int, threads: int, monitor: Monitor
) -> tuple[list[Candidate], bool]:
    """Up to the one that is named, and whether time allowed that. "auto" stops at a perfect one."""
    if features == CONTEXT and not examples.allow_context:
        raise InputError(
            "features=context needs several different images of most classes, and at most "
            f"{_MOST_CONTEXT_CLASSES} classes. Use auto or texture."
        )
    tried, folds = list[Candidate](), _CrossValidation(examples, seed, threads, monitor)
    with muted(), single_threaded_blas():
        for candidate in folds.candidates(features):
            tried.append(candidate)
            is_perfect = features == "auto" and candidate.score > 1 - _WORTH_IT
            if is_perfect or candidate.features in (features, CONTEXT):
                break
            if features == "auto" and monitor.seconds_left() <= 0:
                return tried, False
    return tried, True


def choose(tried: Sequence[Candidate], features: str) -> Candidate:
    """The quickest that is about as good as any."""
    best = max(each.score for each in tried)
    close = (each for each in tried if each.score >= best - _WORTH_IT)
    return next(close) if features == "auto" else tried[-1]


def refit(tried: Sequence[Candidate], chosen: Candidate, threads: int) -> Stages:
    needed = tried[-2:] if chosen.features == CONTEXT else [chosen]
    with muted(), single_threaded_blas():
        return parallel_map(lambda each: each.fit(), needed, threads)


class _CrossValidation:
    def __init__(self, examples: Examples, seed: int, threads: int, monitor: Monitor) -> None:
        self._examples, self._seed, self._threads, self._monitor = examples, seed, threads, monitor
        self._all = Sample(*map(np.concatenate, zip(*examples.samples, strict=True)))
        sizes = [len(each.codes) for each in examples.samples]
        self._starts, self._count = np.cumsum([0, *sizes]), len(examples.counts)
        self._shares = examples.counts / examples.counts.sum()
        if examples.folds is None:
            self._folds = sampling.part_folds(self._all.codes)
        else:
            self._folds = examples.folds.repeat(sizes)

    def candidates(self, features: str) -> Iterator[Candidate]:
        if features in ("auto", COLOR):
            yield self._scored(COLOR, self._colors)
        X = self._described(0.1, lambda texture, _: texture)
        # The layout helps with objects that stand upright, and is noise where there is no up.
        fits = [functools.partial(self._pass, [X[:, :width]]) for width in filters.FIRST_WIDTHS]
        yield (first := choose([self._scored(TEXTURE, fit) for fit in fits], "auto"))
        if (folds := self._examples.folds) is not None and self._examples.allow_context:

            def context(texture: list[filters.Maps], image: int) -> list[filters.Maps]:
                return passes.context_of(texture, first.by_fold[folds[image]][0], self._shares)

            blocks = [X[:, : filters.FINE_WIDTH], self._described(0.5, context)]
            second = self._scored(CONTEXT, functools.partial(self._pass, blocks))
            by_fold = {fold: first.by_fold[fold] + own for fold, own in second.by_fold.items()}
            yield second._replace(by_fold=by_fold)

    def _described(
        self, progress: float, maps_of: Callable[[list[filters.Maps], int], list[filters.Maps]]
    ) -> np.ndarray:
        examples = self._examples

        def describe(image: int) -> np.ndarray:
            self._monitor.tick(progress + 0.2 * image / len(examples.samples), "filtering")
            pixels, sample = examples.read(image), examples.samples[image]
            small = passes.shrunk(pixels, examples.scale)
            rows, columns = map(passes.moved, sample[:2], pixels.shape, small.shape)
            return filters.read_at(maps_of(passes.texture_of(small), image), rows, columns)

        images = [image for image, sample in enumerate(examples.samples) if len(sample.codes)]
        return np.concatenate(parallel_map(describe, images, self._threads))

    def _colors(self, seen: np.ndarray, unseen: np.ndarray) -> tuple[BaseEstimator, np.ndarray]:
        """A class that is not seen gets one pixel of no weight, which keeps its place."""
        colors = np.vstack([self._all.colors[seen], np.zeros((self._count, 3), np.uint8)])
        codes = np.append(self._all.codes[seen], np.arange(self._count))
        model = PixelClassifier(priors="uniform", random_state=self._seed)
        model.fit(colors, codes, (np.arange(len(codes)) < len(seen)).astype(float))
        held = model.predict_proba(self._all.colors[unseen]) if len(unseen) else np.ones(0)
        return model, np.log(held.clip(1e-300))

    def _pass(
        self, blocks: Sequence[np.ndarray], seen: np.ndarray, unseen: np.ndarray
    ) -> tuple[BaseEstimator, np.ndarray]:
        def rows_of(rows: np.ndarray) -> np.ndarray:
            return np.hstack([block[rows] for block in blocks])

        network = passes.fit_pass(rows_of(seen), self._all.codes[seen], self._count, self._seed)
        return network, network._logits(rows_of(unseen)) if len(unseen) else np.ones(0)

    def _scored(
        self,
        name: Features,
        fit: Callable[[np.ndarray, np.ndarray], tuple[BaseEstimator, np.ndarray]],
    ) -> Candidate:
        codes, folds = self._all.codes, np.unique(self._folds).tolist()
        logs = np.empty((len(codes), self._count))

        def run(fold: int) -> Stages:
            is_held = self._folds == fold
            model, logs[is_held] = fit(np.flatnonzero(~is_held), np.flatnonzero(is_held))
            return [model]

        by_fold = dict(zip(folds, parallel_map(run, folds, self._threads), strict=True))
        weights = 1 / self._examples.chances[codes]
        priors = {power: self._shares**power for power in _POWERS.tolist()}
        priors = priors if self._examples.priors is None else {1.0: self._examples.priors}
        confusions = {
            power: confusion_of(
                codes, (logs + np.log(own.clip(1e-300))).argmax(axis=1), self._count, weights
            )
            for power, own in priors.items()
        }
        power = max(confusions, key=lambda power: mean_iou(confusions[power]))
        every = np.arange(len(codes))
        return Candidate(name, power, confusions[power], by_fold, lambda: fit(every, every[:0])[0])
