"""`widemargin evaluate`."""

import math
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from widemargin.cli import options, printing
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import monitored

if TYPE_CHECKING:
    from widemargin.auto.evaluation import Errors, Scores

_MAP = "--map-label"
_WIDEST_MATRIX = 12
_WORST_CLASSES_SHOWN = 10


class EvaluateCommand(TyperCommand):
    """Typer cannot repeat an option of two values, so `--map-label A B` becomes two options."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words, spread = iter(args), []
        for word in words:
            if word == _MAP:
                old, new = next(words, None), next(words, None)
                if old is None or new is None:
                    raise InputError(f"{_MAP} takes two values: {_MAP} OLD NEW.")
                spread += [_MAP, old, _MAP, new]
            elif word.startswith(f"{_MAP}="):
                raise InputError(f"{_MAP} takes two values, with no equals sign: {_MAP} OLD NEW.")
            else:
                spread.append(word)
        return super().parse_args(ctx, spread)


def evaluate(
    model: options.ModelFile,
    data: options.Data,
    map_label: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD NEW", help="Read the data's label OLD as NEW. Repeatable."),
    ] = None,
    index_base: options.IndexBase = None,
    jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Score a model on labelled data."""
    from widemargin.auto import applying, evaluation
    from widemargin.readers.dataset import read_dataset
    from widemargin.storage.model_file import load

    fitted = load(model)
    applying.check_predictor(fitted)
    expected = applying.expected_columns(fitted)
    dataset = read_dataset(data, expected, index_base=index_base, n_jobs=jobs)
    words = map_label or []
    if not hasattr(fitted, "classes_"):
        if words:
            raise InputError(f"{_MAP} renames classes, but this model is a regressor.")
        targets = evaluation.quantities(dataset)
        with monitored("Predicting", None, printing.on_terminal()) as monitor:
            values = applying.predict_values(fitted, dataset.X, jobs, monitor)
        _print_errors(evaluation.measure_errors(targets, values), as_json)
        return
    renames = list(zip(words[::2], words[1::2], strict=True))
    truth = evaluation.match_labels(fitted, dataset, renames)
    with monitored("Predicting", None, printing.on_terminal()) as monitor:
        predictions = applying.predict_classes(fitted, dataset.X, jobs, monitor)
    scores = evaluation.score(truth, predictions)
    if as_json:
        printing.print_json(vars(scores))
    else:
        _print_scores(scores)


def _print_errors(errors: "Errors", as_json: bool) -> None:
    if as_json:
        printing.print_json(vars(errors))
        return
    r2 = (
        "undefined, since the true values are all equal"
        if math.isnan(errors.r2)
        else f"{errors.r2:.4f}"
    )
    facts = [
        ("Rows", f"{errors.n:,}"),
        ("RMSE", f"{errors.rmse:.6g}"),
        ("MAE", f"{errors.mae:.6g}"),
    ]
    printing.print_facts([*facts, ("R2", r2)])


def _print_scores(scores: "Scores") -> None:
    right = round(scores.accuracy * scores.n)
    printing.print_facts(
        [
            ("Accuracy", f"{scores.accuracy:.3%} ({right:,} of {scores.n:,})"),
            ("Balanced accuracy", f"{scores.balanced_accuracy:.3%}"),
        ]
    )
    rows = list(zip(scores.labels, scores.confusion, strict=True))
    if len(rows) <= _WIDEST_MATRIX:
        print("\nTrue labels down, predictions across:")
        counts = [[label, *map(str, row)] for label, row in rows]
        printing.print_table([["", *scores.labels], *counts])
        return
    recalls = [
        (row[i] / sum(row), label, sum(row)) for i, (label, row) in enumerate(rows) if any(row)
    ]
    print("\nThe classes with the lowest recall (--json has the whole confusion matrix):")
    worst = sorted(recalls)[:_WORST_CLASSES_SHOWN]
    printing.print_table(
        [["label", "rows", "recall"], *([label, f"{n:,}", f"{r:.1%}"] for r, label, n in worst)]
    )
