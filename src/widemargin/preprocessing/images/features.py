"""The step that `widemargin train` puts in front of an estimator for images."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY
from typing import Annotated, Self

import numpy as np
from sklearn.base import clone

from widemargin.protocol import shared
from widemargin.protocol.estimator import declared
from widemargin.protocol.inputs import unchanged_on_failure
from widemargin.protocol.parameters import Bounds, check_number
from widemargin.protocol.state import SavedState, saved
from widemargin.protocol.types import ArrayLike
from widemargin.readers.images.brightness import WHITE
from widemargin.readers.images.decoding import ImageSource, read_image
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.progress import monitored
from widemargin.runtime.threads import parallel_map, spans
from widemargin.vision.base import Images, ImageTransformer

Part = tuple[str, ImageTransformer, float]

_PIXELS_AT_ONCE = 1 << 24
_ROWS_AT_ONCE = 32
_SAMPLE_VALUES = 1 << 23
_LEAST_SPREAD = 0.2  # of the rows' length: a part that hardly varies is not blown up


@declared
class ImageFeatures(ImageTransformer):
    """Several descriptors side by side in one matrix, from one decoding of each image."""

    parts: Annotated[Sequence[Part], "For each, a name, a transformer and its importance."]
    _: KW_ONLY
    longest: Annotated[int, Bounds(at_least=1), "Images shrink to this, for several parts."] = 1024
    white: Annotated[int, Bounds(at_least=1, at_most=WHITE), "Of 16 bits, in format 1."] = WHITE
    balance: Annotated[bool, "Whether an importance is a total variance, or the factor."] = True
    n_jobs: shared.NJobs = None

    transformers_: list[ImageTransformer] = saved("transformers", "One for each part.")
    factors_: np.ndarray = saved("factors", "What each is multiplied by.", shape=(None,))

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: ArrayLike, y: object = None, **_: object) -> np.ndarray:
        """The factors come from the rows, so that no image is described twice."""
        with unchanged_on_failure(self):
            super().fit(X)
            rows = self.transform(X)
            if len(self.parts) > 1:
                blocks = [rows[:, columns] for columns in self._columns()]
                importances = [importance for _, _, importance in self.parts]
                self.factors_ = np.array(list(map(self._factor, blocks, importances)), np.float32)
                for block, factor in zip(blocks, self.factors_, strict=True):
                    block *= factor
        return rows

    def keep(self, names: Sequence[str], rows: np.ndarray) -> np.ndarray:
        """Drop the other parts, and their columns of `rows`, whose memory the result takes over."""
        kept = [place for place, (name, _, _) in enumerate(self.parts) if name in names]
        if len(kept) == len(self.parts):
            return rows
        columns = [self._columns()[place] for place in kept]
        self.parts = [self.parts[place] for place in kept]
        self.transformers_ = [self.transformers_[place] for place in kept]
        before, self.n_features_out_ = self.factors_[kept], self._width()
        self.factors_ = before if len(kept) > 1 else np.ones(1, np.float32)
        out = rows.reshape(-1)[: len(rows) * self._width()].reshape(len(rows), -1)
        for part in spans(len(rows), _ROWS_AT_ONCE):
            out[part] = np.hstack([rows[part, own] for own in columns])
        return out if len(kept) > 1 else np.divide(out, before, out=out)

    def _factor(self, block: np.ndarray, importance: float) -> float:
        if not self.balance:
            return importance
        random = np.random.default_rng(0)
        sample = block[random.permutation(len(block))[: max(16, _SAMPLE_VALUES // block.shape[1])]]
        least = _LEAST_SPREAD**2 * np.vecdot(sample, sample).mean()
        return float(np.sqrt(importance / (max(sample.var(axis=0).sum(), least) or 1)))

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not len(self.parts):
            raise InputError("parts is empty.")
        for name, transformer, importance in self.parts:
            if not (isinstance(name, str) and isinstance(transformer, ImageTransformer)):
                raise InputError("Each part must be a name, an image transformer and a number.")
            check_number("importance", importance, above=0)

    def _fit(self, images: Images) -> None:
        self.transformers_ = [clone(transformer) for _, transformer, _ in self.parts]
        self.factors_ = np.ones(len(self.parts), np.float32)
        for transformer in self.transformers_:
            with self._lent(transformer, self.verbose):
                transformer._check_parameters()
                transformer._fit_on_scale(images, self.brightness_)

    @contextlib.contextmanager
    def _lent(self, transformer: ImageTransformer, verbose: bool | int) -> Iterator[None]:
        transformer.n_jobs, transformer.verbose = self.n_jobs, verbose
        try:
            yield
        finally:
            transformer.n_jobs, transformer.verbose = None, False

    def _columns(self) -> list[slice]:
        ends = np.cumsum([transformer._width() for transformer in self.transformers_]).tolist()
        return list(map(slice, [0, *ends], ends))

    def _width(self) -> int:
        return int(self._columns()[-1].stop)

    def _describe(self, image: ImageSource) -> np.ndarray:
        return self.transform([image])

    def _fill(self, images: Images, out: np.ndarray) -> None:
        if len(self.transformers_) == 1:
            with self._lent(self.transformers_[0], self.verbose):
                return self.transformers_[0]._fill(images, out)
        threads = thread_count(self.n_jobs)
        decode = functools.partial(read_image, longest=self.longest, brightness=self.brightness_)
        parts = list(zip(self.transformers_, self._columns(), self.factors_, strict=True))
        with monitored("Describing", None, self.verbose) as monitor:
            for rows in spans(len(images), max(4 * threads, _PIXELS_AT_ONCE // self.longest**2)):
                decoded = parallel_map(decode, images[rows], threads)
                for transformer, columns, factor in parts:
                    with self._lent(transformer, verbose=False):
                        transformer._fill(decoded, out[rows, columns])
                    out[rows, columns] *= factor
                monitor.tick(rows.stop / len(images))
        return None

    def _restore(self, state: SavedState) -> None:
        state.require(len(self.factors_) == len(self.parts), "its factors do not fit its parts")
        kinds = [type(each) for each in self.transformers_ if "n_features_out_" in vars(each)]
        fits = kinds == [type(transformer) for _, transformer, _ in self.parts]
        state.require(fits and len(kinds) == len(self.transformers_), "a descriptor is not fitted")
        self.brightness_ = self.brightness_._replace(white=self.white)
        for transformer in self.transformers_:
            transformer.brightness_ = self.brightness_
