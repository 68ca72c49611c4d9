"""`widemargin train`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from widemargin.cli import learning, options, outputs, pictures, printing, reporting
from widemargin.cli.commands.train_detector import train_detector
from widemargin.cli.commands.train_pixels import train_pixels
from widemargin.cli.flags import with_flags
from widemargin.cli.starting import import_sklearn_alone
from widemargin.report.wording import score_text
from widemargin.runtime.errors import InputError
from widemargin.train.families import CLASSIFY, FAMILIES, TASKS
from widemargin.train.request import Request, check_option

if TYPE_CHECKING:
    from widemargin.train.assessment import Assessment
    from widemargin.train.training import Trained
    from widemargin.train.tuning.contest import Tuning

_TASKS = ("auto", *TASKS, "detect", "segment")
_TABLE_ENDINGS = {".csv", ".tsv", ".xlsx", ".parquet"}
_TUNING_FIELDS = (
    *("chosen", "metric", "score", "folds", "rows", "candidates", "seconds", "limit_reached"),
    *("standings", "best_single"),
)


def train(
    context: typer.Context,
    data: options.Data,
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="MODEL", help="Where to save the model.")
    ] = "model.wm",
    target: learning.Target = None,
    ignore: learning.Ignore = None,
    types: learning.Types = None,
    weight: learning.Weight = None,
    group: learning.Group = None,
    time_order: learning.TimeOrder = None,
    unlabelled: learning.Unlabelled = None,
    task: Annotated[
        str, typer.Option(metavar="|".join(_TASKS), help="What to predict. auto reads the labels.")
    ] = "auto",
    model: Annotated[
        str,
        typer.Option(
            metavar="NAME", help=f"One of {', '.join(FAMILIES)}. auto tries those that suit."
        ),
    ] = "auto",
    single: Annotated[
        bool, typer.Option("--single", help="Keep the best one model, in place of a blend.")
    ] = False,
    kernel: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="rbf (default), linear, poly, exp_chi2, ..."),
    ] = None,
    cost: Annotated[
        float | None,
        typer.Option(
            "-C", metavar="X", help="The cost of errors on the training data. Default: tuned."
        ),
    ] = None,
    gamma: Annotated[
        str | None,
        typer.Option(
            metavar="X", help="The kernel's gamma: a number, scale or auto. Default: tuned."
        ),
    ] = None,
    param: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="Any other parameter, such as penalty=l1 or class_weight=balanced. Repeatable.",
        ),
    ] = None,
    scale: learning.Scale = "auto",
    features: learning.Features = "auto",
    cv: learning.Folds = 5,
    metric: learning.MetricName = None,
    probability: Annotated[
        bool, typer.Option("--probability", help="Learn probabilities, and predict from them.")
    ] = False,
    costs: learning.Costs = None,
    recall: Annotated[
        float | None,
        typer.Option(metavar="X", help="Set the threshold to catch this share, such as 0.8."),
    ] = None,
    precision: Annotated[
        float | None,
        typer.Option(metavar="X", help="Set the threshold so that this share of flags is right."),
    ] = None,
    positive: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The class to flag. Default: the rarer.")
    ] = None,
    time_limit: learning.TimeLimit = 60,
    report: reporting.Option = None,
    sep: options.Sep = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    header: options.Header = None,
    sheet: options.Sheet = None,
    date_order: options.DateOrder = None,
    index_base: options.IndexBase = None,
    device: options.Device = "cpu",
    jobs: options.Jobs = None,
    memory: learning.Memory = None,
    scheduler: learning.Scheduler = None,
    seed: learning.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Fit a model to labelled data, and save it. Whatever is not given is chosen and tuned."""
    check_option("task", task, _TASKS)
    flags = {"kernel": kernel, "C": cost, "gamma": gamma and learning.value_of(gamma)}
    request = learning.request_of(
        context.params,
        model=model,
        task=CLASSIFY if task in ("detect", "segment") else task,
        parameters=learning.parameters(flags, param),
        device=device,
        probability=probability,
        single=single,
        recall=recall,
        precision=precision,
        positive=positive,
        assess=report is not None,
    )
    source = learning.source_of(context.params)
    if output == "-":
        raise InputError("A model cannot go to standard output. Give -o the name of a file.")
    reports = reporting.paths(report, len(source.target))
    outputs.check([output, *reports], [data, costs])
    if task == "detect":
        train_detector(context, data, request, output, as_json)
        return
    if task == "segment":
        train_pixels(context, source, request, output, as_json)
        return
    reporting.check(report)
    pictures.refuse_masks(data)
    _train(source, request, output, as_json, reports)


def _train(
    source: learning.Source, request: Request, output: str, as_json: bool, reports: list[str]
) -> None:
    if request.models.model == "auto" and _TABLE_ENDINGS & {*Path(source.path).suffixes}:
        from widemargin.train import compiling

        compiling.while_reading(request.resources)  # and while the rest is imported
    import_sklearn_alone()
    from widemargin.inference.targets import MultiTarget
    from widemargin.report.summary import summary_of
    from widemargin.runtime.devices import open_device
    from widemargin.storage.model_file import save
    from widemargin.train import training
    from widemargin.train.tuning.contest import TuningInterrupted

    open_device(request.models.device)  # before the data is read
    try:
        with reporting.noted_warnings() as warned, request.connected() as request:
            examples, requests, readings = zip(*learning.read_targets(source, request), strict=True)
            start = time.perf_counter()
            runs = training.train_each(examples, requests)
    except KeyboardInterrupt as interrupt:
        is_one = isinstance(interrupt, TuningInterrupted) and len(source.target) < 2
        printing.notify("stopped", _what_is_kept(output, interrupt.tuning if is_one else None))  # type: ignore[attr-defined]
        raise
    seconds, is_one = time.perf_counter() - start, len(runs) == 1
    names = [] if is_one else [str(each.table.schema.target) for each in examples]
    pipelines = dict(zip(names, (run.pipeline for run in runs), strict=False))
    save(runs[0].pipeline if is_one else MultiTarget.of(pipelines), output)
    if any(run.tuning and run.tuning.limit_reached for run in runs):
        printing.notify(
            "warning",
            f"tuning stopped at --time-limit {request.resources.time_limit:g}, so another run may "
            "choose other values. Allow more time for a better and repeatable choice.",
        )
    summaries = [
        [(name, with_flags(text)) for name, text in summary_of(*each)]
        for each in zip(runs, requests, readings, strict=True)
    ]
    saved = ("Saved", f"{output}, trained in {seconds:.2f} s")
    if as_json:
        documents = list(map(_document, runs, requests))
        whole = documents[0] if is_one else {"targets": dict(zip(names, documents, strict=True))}
        printing.print_json({"path": output, "seconds": seconds} | whole)
    else:
        predict = printing.command_line("predict", output, "NEW_DATA") + " -o predictions.csv"
        evaluate = printing.command_line("evaluate", output, "TEST_DATA")
        for facts in summaries[:-1]:
            printing.print_facts(facts)
            print()
        printing.print_facts([*summaries[-1], saved, ("Next", predict), ("", evaluate)])
    for report, run, own, facts in zip(reports, runs, requests, summaries, strict=False):
        reporting.write_training(report, output, run, own, [*facts, saved], warned)


def _what_is_kept(output: str, tuning: "Tuning | None") -> str:
    kept = f"no model was saved{f', and {output} is kept as it was' * Path(output).is_file()}."
    if tuning is None or tuning.score is None:
        return kept
    values = "".join(f" --param {name}={value}" for name, value in tuning.chosen.items())
    return (
        f"{kept} The best so far had {tuning.metric} {score_text(tuning.metric, tuning.score)}. "
        f"To fit it with no more tuning, add: --model {tuning.winner.family}{values}"
    )


def _document(trained: "Trained", request: Request) -> dict[str, object]:
    from widemargin.report.description import describe
    from widemargin.report.summary import untuned_parameters

    tuning, assessment, examples = trained.tuning, trained.assessment, trained.preparation.examples
    return {
        "n": examples.n_rows,
        "in_chunks": examples.overflow is not None,
        "skipped": examples.skipped,
        "set_aside": {name: with_flags(why) for name, why in examples.set_aside.items()},
        "defaults": untuned_parameters(trained, request.models.parameters),
        "task": trained.task,
        "tuning": tuning and {name: getattr(tuning, name) for name in _TUNING_FIELDS},
        "cross_validation": assessment and _cross_validation(trained, assessment),
        **describe(trained.pipeline),
    }


def _cross_validation(trained: "Trained", assessment: "Assessment") -> dict[str, object]:
    from widemargin.report.splits import meanings, split_text

    document = assessment.as_dict() | {"split": split_text(trained.preparation.split)}
    document["other_splits"] = [
        {
            "column": way.column,
            "for": with_flags(meanings(way)[1]),
            "score": other.mean,
            "spread": other.spread,
        }
        for way, other in trained.other_scores
    ]
    if scores := trained.by_class:
        classes = trained.preparation.examples.classes
        document["roc_auc"] = scores.roc_auc
        document["recall"] = dict(zip(classes, scores.recall, strict=True))
        document["precision"] = dict(zip(classes, scores.precision, strict=True))
    return document
