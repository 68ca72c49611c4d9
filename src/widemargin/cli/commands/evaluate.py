"""`widemargin evaluate`."""

import math
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from widemargin.cli import options, outputs, printing, reporting
from widemargin.cli.commands.evaluate_masks import evaluate_masks, takes_masks
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import monitored
from widemargin.runtime.words import counted, names_text

if TYPE_CHECKING:
    from widemargin.diagnostics.evaluation import Errors, Scores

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
    context: typer.Context,
    model: options.ModelFile,
    data: options.Data,
    map_label: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD NEW", help="Read the data's label OLD as NEW. Repeatable."),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="COL", help="A table's true values. Default: as in training."),
    ] = None,
    costs: options.Costs = None,
    priors: options.Priors = None,
    threshold: options.Threshold = None,
    interval: options.Interval = None,
    report: reporting.Option = None,
    sep: options.Sep = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    allow_unknown: options.AllowUnknown = False,
    index_base: options.IndexBase = None,
    jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Score a model on labelled data."""
    table = options.table_options(context.params)
    outputs.check([report], [model, data, costs, priors])
    reporting.check(report)

    from widemargin.diagnostics import evaluation
    from widemargin.inference.applying import Rule, predictors_of
    from widemargin.readers.batches import Reading, read_batches
    from widemargin.readers.streams import name_of
    from widemargin.readers.table import NUMBER, TEXT
    from widemargin.storage.model_file import load

    fitted = load(model)
    if takes_masks(fitted, data):
        evaluate_masks(context, fitted)
        return
    rule = Rule(costs, priors, threshold, interval)
    predictors = predictors_of(fitted, jobs, rule, may_only_price=True, table=table)
    if len(predictors) > 1 and (target is not None or data == "-"):
        if target not in predictors or target is None:
            names = names_text(list(map(str, predictors)))
            raise InputError(f"Name one of the model's targets with --target here: {names}.")
        predictors = {None: predictors[target]}
    reports = reporting.paths(report, len(predictors))
    outputs.check(reports, [model, data, costs, priors])
    words, documents = map_label or [], {}
    renames = list(zip(words[::2], words[1::2], strict=True))
    for place, (name, predictor) in enumerate(predictors.items()):
        reading = Reading(table, index_base, jobs, TEXT if predictor.classes else NUMBER, target)
        batches = read_batches(data, predictor.expected, reading)
        with (
            reporting.noted_warnings() as warned,
            monitored("Predicting", None, printing.on_terminal()) as monitor,
        ):
            result = evaluation.evaluate(
                predictor, batches, name_of(data), monitor, renames, keep_rows=bool(reports)
            )
        if skipped := result.n_unlabelled:
            printing.notify("note", f"skipped {counted(skipped, 'row')} without a true value")
        figures = vars(result.figures) | {"n_unlabelled": skipped or None}
        documents[name] = {key: value for key, value in figures.items() if value is not None}
        if not as_json:
            _print(result.figures, name, is_first=not place)
        if reports:
            page = reports[place]
            reporting.write_evaluation(page, model, name_of(data), predictor, result, warned)
    if as_json:
        printing.print_json(documents.get(None, {"targets": documents}))


def _print(figures: "Errors | Scores", target: str | None, is_first: bool) -> None:
    from widemargin.diagnostics.evaluation import Errors

    if target is not None:
        print(end="" if is_first else "\n")
        printing.print_facts([("Target", names_text([target]))])
    if isinstance(figures, Errors):
        _print_errors(figures)
    else:
        _print_scores(figures)


def _print_errors(errors: "Errors") -> None:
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
    facts.append(("R2", r2))
    if errors.coverage is not None:
        width = f"whose mean width is {errors.mean_width:.6g}"
        facts.append(("Coverage", f"{errors.coverage:.1%} lie in their intervals, {width}"))
    printing.print_facts(facts)


def _print_scores(scores: "Scores") -> None:
    right = round(scores.accuracy * scores.n)
    facts = [
        ("Accuracy", f"{scores.accuracy:.3%} ({right:,} of {scores.n:,})"),
        ("Balanced accuracy", f"{scores.balanced_accuracy:.3%}"),
        *_ranking_facts(scores),
    ]
    if scores.mean_cost is not None:
        facts.append(("Mean cost", f"{scores.mean_cost:.6g} a row"))
    for action in (actions := scores.actions or []):
        count = sum(row[scores.labels.index(action)] for row in scores.confusion)
        facts.append(("Action", f"{action}, for {count / scores.n:.1%} of rows ({count:,})"))
    printing.print_facts(facts)
    rows = dict(zip(scores.labels, scores.confusion, strict=True))
    classes = [label for label in scores.recall if any(rows[label])]
    if len(rows) <= _WIDEST_MATRIX:
        print("\nTrue labels down, predictions across:")
        shown = [label for label in rows if any(rows[label]) or label not in actions]
        printing.print_table([["", *rows], *([label, *map(str, rows[label])] for label in shown)])
        print()
    else:
        print("\nThe classes with the lowest recall (--json has the whole confusion matrix):")
        classes = sorted(classes, key=scores.recall.__getitem__)[:_WORST_CLASSES_SHOWN]
    table = [["label", "rows", "recall", "precision"]]
    for label in classes:
        precision = scores.precision[label]
        said = "never predicted" if math.isnan(precision) else f"{precision:.1%}"
        table.append([label, f"{sum(rows[label]):,}", f"{scores.recall[label]:.1%}", said])
    printing.print_table(table)


def _ranking_facts(scores: "Scores") -> list[tuple[str, str]]:
    facts = []
    if scores.roc_auc is not None:
        of = "the mean over the classes" if scores.positive is None else f"for {scores.positive}"
        sample = f", on a sample of {scores.n_ranked:,} rows" if scores.n_ranked else ""
        facts.append(("ROC AUC", f"{scores.roc_auc:.4f}{sample}"))
        facts.append(("Average precision", f"{scores.average_precision:.4f}, {of}"))
    if scores.log_loss is not None:
        facts.append(("Log loss", f"{scores.log_loss:.4g}"))
    return facts
