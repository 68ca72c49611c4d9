"""Training on data that would not fit in memory: choose on a sample, then fit on every row.

The encoding of the columns is the sample's. All rows pass through it once, into a temporary file.
"""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import scipy.sparse as sp
from sklearn.pipeline import Pipeline

from widemargin.inference.matching import are_marked_numbers, is_marked
from widemargin.models.sharded.shards import require_support
from widemargin.models.sharded.survey import Moments
from widemargin.preprocessing.target_scaler import TargetScaler
from widemargin.readers.batches import Batch
from widemargin.readers.out_of_core.chunks import spill
from widemargin.readers.out_of_core.parts import Limit
from widemargin.readers.table import NUMBER, TEXT, Table, Texts
from widemargin.readers.tables.marks import MISSING_MARKS
from widemargin.readers.tables.names import resolve_column
from widemargin.runtime.disk import DiskArray
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import monitored
from widemargin.runtime.threads import spans
from widemargin.runtime.types import Matrix
from widemargin.train import labels
from widemargin.train.examples import Examples, Overflow, column_weights
from widemargin.train.families import CLASSIFY, FAMILIES
from widemargin.train.plans.candidates import Candidate, Steps, fit_steps
from widemargin.train.plans.preparation import Preparation
from widemargin.train.request import DataOptions, ModelOptions, Resources

LANDMARKS = 1000  # for a kernel model, unless n_landmarks is given

_MOST_SAMPLE_ROWS = 100_000
_MOST_SAMPLE_VALUES = 20_000_000
_BYTES_PER_VALUE = 200  # of a sample, with its text and its copies in folds
_ENCODED_VALUES = 1 << 21
_REMEDY = "or raise `memory`, if the machine has more"


def sample_limit(memory: float) -> Limit:
    return Limit(_MOST_SAMPLE_ROWS, min(memory / _BYTES_PER_VALUE, _MOST_SAMPLE_VALUES))


def over_all_rows(
    preparation: Preparation, models: ModelOptions, data: DataOptions, resources: Resources
) -> Preparation:
    """The preparation of a sample, with the models that can go on to all rows, and that fit."""
    examples = preparation.examples
    if (overflow := examples.overflow) is None:
        return preparation
    if models.needs_probabilities:
        raise InputError(
            f"{overflow.reason}, and `probability`, `costs` and their metrics need it there. Use "
            f'`model="logistic"`, which has probabilities without them, {_REMEDY}.'
        )
    if models.device != "cpu":
        raise InputError(f"{overflow.reason}, and `device` needs it there. Drop that, {_REMEDY}.")
    if models.parameters.get("n_landmarks", LANDMARKS) is None:
        raise InputError(
            f"{overflow.reason}, and the exact fit of n_landmarks=None needs it there. Give a "
            f"number of landmarks, {_REMEDY}."
        )

    def candidate(family: str) -> Candidate:
        if not FAMILIES[family].in_chunks:
            able = [name for name, each in FAMILIES.items() if each.in_chunks]
            raise InputError(
                f'{overflow.reason}, and `model="{family}"` cannot be fitted in chunks. Use '
                f"{', '.join(able)}, {_REMEDY}."
            )
        found = preparation.candidate(family)
        require_support(for_shards(found).estimator, "rows in chunks", f"Change that, {_REMEDY}.")
        return found

    plain = "linear" if not isinstance(examples.X, Table) else "logistic"
    return dataclasses.replace(
        preparation,
        candidate=candidate,
        suited=[plain if examples.task == CLASSIFY else "ridge"],
        fit=lambda winner: _fit(winner, examples, overflow, data, resources),
    )


def for_shards(candidate: Candidate) -> Candidate:
    """With a new estimator, on landmarks if it has a kernel."""
    needs_landmarks = candidate.parameters.get("n_landmarks", 0) is None
    return candidate.settled(
        {"n_landmarks": LANDMARKS} if needs_landmarks else {}, candidate.preprocessing
    )


def _fit(
    winner: Candidate,
    examples: Examples,
    overflow: Overflow,
    data: DataOptions,
    resources: Resources,
) -> tuple[Pipeline, Examples]:
    preprocessing, X = fit_steps(winner.preprocessing, examples.X, examples.y)
    step = max(256, _ENCODED_VALUES * X.shape[0] // max(X.size, 1))
    del X
    skipped: Counter[str] = Counter()
    batches = _encoded(preprocessing, step, examples, overflow, data, resources.verbose, skipped)
    with contextlib.ExitStack() as stack:

        def closing(array: DiskArray) -> DiskArray:
            stack.callback(array.close)
            return array

        X, y, *weights = map(closing, spill(batches, overflow.rows))
        weights = [closing(_rescaled(own, 0.0, _moments(own).mean[0])) for own in weights]
        estimator, scaler = for_shards(winner).estimator, TargetScaler(for_shards(winner).estimator)
        if winner.scales_target:
            found = _moments(y)
            scaler.centre_, scaler.spread_ = found.mean.item(), found.variance.item() ** 0.5 or 1.0
            y = closing(_rescaled(y, scaler.centre_, scaler.spread_))
        kept = {"n_jobs": estimator.n_jobs, "verbose": estimator.verbose}
        estimator.set_params(n_jobs=resources.n_jobs or kept["n_jobs"], verbose=resources.verbose)
        scaler.estimator_ = estimator.fit(X, y, *weights).set_params(**kept)
    pipeline = Pipeline([*preprocessing, ("model", scaler if winner.scales_target else estimator)])
    return pipeline, dataclasses.replace(examples, skipped=dict(+skipped))


def _encoded(
    preprocessing: Steps,
    step: int,
    examples: Examples,
    overflow: Overflow,
    data: DataOptions,
    verbose: bool,
    skipped: Counter[str],
) -> Iterator[Sequence[Matrix]]:
    """The rows that count, as the model takes them, at most `step` at a time."""
    truth, done = TEXT if examples.task == CLASSIFY else NUMBER, 0
    classes = examples.classes if examples.task == CLASSIFY else {}
    with monitored("Reading", None, verbose) as monitor:
        for batch in overflow.parts.batches(overflow.sample, truth):
            y, counts = _labels(batch, examples, classes, data)
            skipped["without a label"] += int(np.count_nonzero(~counts))
            weights = []
            if data.weight is not None:
                name = resolve_column(batch.X.schema, data.weight, "`weight`")
                column = np.where(counts, batch.X.columns[name], 1.0)
                weights = [column_weights(name, column, batch.lines)]
                skipped["with weight 0"] += int(np.count_nonzero(column == 0))
                counts &= column > 0
            chosen = np.flatnonzero(counts)
            for rows in (chosen[span] for span in spans(len(chosen), step)):
                X = batch.X if len(rows) == len(counts) else batch.X[rows]
                for _, each in preprocessing:
                    X = each.transform(X)
                yield sp.csr_matrix(X) if sp.issparse(X) else X, *(v[rows] for v in (y, *weights))
            done += len(counts)
            monitor.tick(done / overflow.rows, f"{done:,} rows")


def _labels(
    batch: Batch, examples: Examples, classes: Mapping[str, object], data: DataOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's label in the form of the sample's, and whether it has one."""
    truth = batch.truth
    assert truth is not None
    if not isinstance(truth, Texts):
        y = labels.whole_numbers(examples.name, truth) if examples.task == CLASSIFY else truth
        return y, np.isfinite(truth) & ~are_marked_numbers(truth, data.unlabelled or ())
    if data.unlabelled is None:
        is_mark = np.isin(truth.values, list(MISSING_MARKS - classes.keys()))
    else:
        is_mark = is_marked(truth.values, data.unlabelled)
    is_label = np.append(~is_mark, False)
    texts = np.where(is_label, np.array([*truth.values, ""], str), next(iter(classes)))
    if examples.y.dtype.kind == "i":
        for text in (text for text in texts.tolist() if not labels.is_plain_integer(text)):
            raise InputError(
                f"The classes of {examples.name} are whole numbers, but one is {text!r}. Mend "
                f'it, or skip such rows with `unlabelled="{text}"`'
            )
        texts = texts.astype(np.int64)
    return texts[truth.codes], is_label[truth.codes]


def _chunks(array: DiskArray) -> Iterator[np.ndarray]:
    return (array[start:stop] for start, stop in zip(array.bounds, array.bounds[1:], strict=False))


def _moments(array: DiskArray) -> Moments:
    first, *others = (Moments.of(chunk[:, None], np.ones(len(chunk))) for chunk in _chunks(array))
    return sum(others, first)


def _rescaled(array: DiskArray, centre: float, spread: float) -> DiskArray:
    result = DiskArray()
    for chunk in _chunks(array):
        result.append((chunk - centre) / spread)
    return result
