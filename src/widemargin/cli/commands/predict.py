"""`widemargin predict`."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from widemargin.cli import options, outputs, printing
from widemargin.cli.starting import import_sklearn_alone
from widemargin.runtime.errors import InputError
from widemargin.runtime.progress import monitored
from widemargin.runtime.words import counted

if TYPE_CHECKING:
    from widemargin.inference.applying import Predictor
    from widemargin.readers.batches import Batch


def predict(
    context: typer.Context,
    model: options.ModelFile,
    data: Annotated[
        list[str],
        typer.Argument(
            metavar="DATA...",
            help="A data file, as for train. For a model of images: image files, or folders.",
        ),
    ],
    output: options.Results = "-",
    proba: Annotated[
        bool, typer.Option("--proba", help="Add each class's probability, as p_LABEL.")
    ] = False,
    explain: Annotated[
        int | None,
        typer.Option(
            metavar="K", min=1, max=1000, help="Add each row's K main reasons, and their effects."
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COL", help="Copy a table's column to the output. Repeatable."),
    ] = None,
    costs: options.Costs = None,
    priors: options.Priors = None,
    threshold: options.Threshold = None,
    interval: options.Interval = None,
    sep: options.Sep = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    allow_unknown: options.AllowUnknown = False,
    index_base: options.IndexBase = None,
    jobs: options.Jobs = None,
    device: options.Device = "cpu",
) -> None:
    """Predict a label or a number for each row, in order. The data needs no labels."""
    table = options.table_options(context.params)
    form = options.results_form(output)
    outputs.check([output], [model, *data, costs, priors])

    import_sklearn_alone()
    from widemargin.cli import writing
    from widemargin.inference.anatomy import expected_columns
    from widemargin.inference.applying import Rule, move_to_device, predictors_of
    from widemargin.readers.batches import Reading, read_batches
    from widemargin.storage.model_file import load

    rule = Rule(costs, priors, threshold, interval)
    predictors = predictors_of(fitted := load(model), jobs, rule, proba, table=table)
    for predictor in predictors.values():
        move_to_device(predictor.model, device)
    if explain:
        from widemargin.cli.reasons import announce

        announce(predictors, priors)
    reading = Reading(table, index_base, jobs, keep=keep or ())
    batches = read_batches(data[0], expected_columns(fitted), reading, data[1:])
    count, is_shown = 0, printing.has_room_for_bar(output)

    def results() -> Iterator[dict[str, Any]]:
        nonlocal count
        for batch in batches:
            yield _output(predictors, batch, explain, jobs)
            count += len(batch.lines)
            monitor.tick(batch.progress, counted(count, "row"))

    with printing.until_pipe_closes(), monitored("Predicting", None, is_shown) as monitor:
        writing.write(output, form, results())
    if output != "-":
        printing.notify("note", f"wrote {counted(count, 'prediction')} to {output}")


def _output(
    predictors: Mapping[str | None, "Predictor"],
    batch: "Batch",
    explain: int | None,
    jobs: int | None,
) -> dict[str, Any]:
    """With several targets, each column's name ends in that of its target."""
    results = {
        name if target is None else f"{name}_{target}": column
        for target, predictor in predictors.items()
        for name, column in _columns(predictor, batch, explain, jobs).items()
    }
    if batch.errors is not None:
        results["error"] = batch.errors
    for name in batch.kept.keys() & results.keys():
        raise InputError(f"--keep {name!r}: the output has its own column of that name. Rename it.")
    return batch.kept | results


def _columns(
    predictor: "Predictor", batch: "Batch", explain: int | None, jobs: int | None
) -> dict[str, Any]:
    import numpy as np

    from widemargin.cli.writing import Labels, label_kind

    if batch.errors is None:
        values, probabilities = predictor.predict(batch.X)
    else:
        values, probabilities = predictor.predict_some(batch.X, batch.errors.codes < 0)
    results: dict[str, Any] = {"prediction": values.astype(np.float64)}
    if labels := predictor.labels:
        kind = label_kind(labels, predictor.actions.tolist())
        results["prediction"] = Labels(values, np.array(labels, object), kind)
    if predictor.interval is not None:
        bounds = np.full((len(values), 2), np.nan)
        is_present = np.full(len(values), True) if batch.errors is None else batch.errors.codes < 0
        bounds[is_present] = predictor.bounds(batch.X, values[is_present])
        results["lower"], results["upper"] = bounds.T
    if probabilities is not None:
        titles = [f"p_{label}" for label in predictor.classes]
        results |= zip(titles, probabilities.astype(np.float64).T, strict=True)
    if explain:
        from widemargin.cli import reasons

        results |= reasons.columns(predictor, batch.X, values, explain, jobs)
    return results
