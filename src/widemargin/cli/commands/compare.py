"""`widemargin compare`."""

from typing import TYPE_CHECKING, Annotated

import typer

from widemargin.cli import learning, options, pictures, printing
from widemargin.cli.flags import with_flags
from widemargin.report.wording import parameters_text, score_text
from widemargin.train.families import FAMILIES
from widemargin.train.request import Request, check_option

if TYPE_CHECKING:
    from widemargin.report.summary import Reading
    from widemargin.train.comparing import Comparison, Entry


def compare(
    context: typer.Context,
    data: options.Data,
    target: learning.Target = None,
    ignore: learning.Ignore = None,
    types: learning.Types = None,
    weight: learning.Weight = None,
    group: learning.Group = None,
    time_order: learning.TimeOrder = None,
    unlabelled: learning.Unlabelled = None,
    task: learning.Task = "auto",
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A family to compare. Repeatable. Default: all."),
    ] = None,
    scale: learning.Scale = "auto",
    features: learning.Features = "auto",
    cv: learning.Folds = 5,
    metric: learning.MetricName = None,
    costs: learning.Costs = None,
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="For the tuning of all families together.")
    ] = 60,
    sep: options.Sep = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    index_base: options.IndexBase = None,
    jobs: options.Jobs = None,
    memory: learning.Memory = None,
    scheduler: learning.Scheduler = None,
    seed: learning.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Tune every family of models, and score them all on the same folds. Nothing is saved."""
    for family in model or ():
        check_option("model", family, FAMILIES)
    request = learning.request_of(context.params, task=task)
    source = learning.source_of(context.params)
    pictures.refuse_masks(data)

    from widemargin.train import comparing

    with request.connected() as request:
        examples, request, reading = learning.read_examples(source, request)
        comparison = comparing.compare(examples, request, model or ())
    if examples.overflow is not None:
        sample = f"the models were compared on a sample of {len(examples.y):,} rows"
        printing.notify("warning", f"{examples.overflow.reason}, so {sample}.")
    if cut := [entry.candidate.family for entry in comparison.entries if entry.limit_reached]:
        printing.notify(
            "warning",
            f"tuning stopped at its share of --time-limit {time_limit:g} for {', '.join(cut)}. "
            "With more time, those may do better.",
        )
    if as_json:
        printing.print_json(_document(comparison))
    else:
        _print(comparison, request, reading)


def _document(comparison: "Comparison") -> dict[str, object]:
    from widemargin.report.splits import split_text

    examples = comparison.preparation.examples
    models = [
        {
            "model": entry.candidate.family,
            "chosen": entry.chosen,
            **entry.assessment.as_dict(),
            "seconds": entry.assessment.fit_seconds,
            "within_noise": entry.within_noise,
            "limit_reached": entry.limit_reached,
        }
        for entry in comparison.entries
    ]
    run = {"n": examples.n_rows, "task": examples.task, "metric": models[0]["metric"]}
    run["split"] = split_text(comparison.preparation.split)
    left_out = {name: with_flags(why) for name, why in comparison.left_out.items()}
    return run | {"models": models, "left_out": left_out}


def _print(comparison: "Comparison", request: Request, reading: "Reading") -> None:
    from widemargin.report import summary

    preparation, (best, *_) = comparison.preparation, comparison.entries
    printing.print_facts(
        [
            *summary.data_facts(preparation, request, reading),
            ("Folds", summary.method_text(best.assessment, preparation)),
            ("Baseline", summary.baseline_text(best.assessment)),
        ]
    )
    print()
    titles = ["model", best.assessment.metric, "spread", "fit time", "against the best", "chosen"]
    printing.print_table([titles, *(_row(entry, best) for entry in comparison.entries)], (0, 4, 5))
    print()
    left_out = [("Left out", f"{name}: {why}") for name, why in comparison.left_out.items()]
    advice = f"train with the same options and --model {best.candidate.family}"
    printing.print_facts([*left_out, ("Next", advice)])


def _row(entry: "Entry", best: "Entry") -> list[str]:
    found = entry.assessment
    return [
        entry.candidate.family,
        score_text(found.metric, found.mean),
        score_text(found.metric, found.spread, digits=2),
        f"{found.fit_seconds:.3f} s",
        "best" if entry is best else "within noise" if entry.within_noise else "worse",
        parameters_text(entry.chosen),
    ]
