"""`widemargin train`."""

import ast
import contextlib
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from widemargin.auto.families import FAMILIES, METRICS, SCALINGS, TASKS
from widemargin.cli import options, printing
from widemargin.runtime.errors import InputError

if TYPE_CHECKING:
    from widemargin.auto.tuning import Tuning

_MODELS, _SCALES, _TASKS = ("auto", *FAMILIES), ("auto", *SCALINGS), ("auto", *TASKS)
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def train(
    data: options.Data,
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="MODEL", help="Where to save the model.")
    ] = "model.wm",
    task: Annotated[
        str, typer.Option(metavar="|".join(_TASKS), help="What to predict. auto reads the labels.")
    ] = "auto",
    model: Annotated[
        str, typer.Option(metavar="NAME", help=f"One of {', '.join(FAMILIES)}. auto is svm.")
    ] = "auto",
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
    scale: Annotated[
        str,
        typer.Option(
            metavar="|".join(_SCALES), help="How to scale each feature. minmax is [-1, 1]."
        ),
    ] = "auto",
    cv: Annotated[
        int,
        typer.Option(
            min=2, max=1000, metavar="N", help="Folds of the cross-validation that tunes."
        ),
    ] = 5,
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"What to tune for: {', '.join(METRICS)}. Default: accuracy, or rmse.",
        ),
    ] = None,
    time_limit: Annotated[
        float,
        typer.Option(metavar="SECONDS", help="For the tuning. The final fit always finishes."),
    ] = 60,
    index_base: options.IndexBase = None,
    jobs: options.Jobs = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="Seeds every random choice.")
    ] = 0,
    as_json: options.AsJson = False,
) -> None:
    """Fit a model to labelled data, and save it. Hyperparameters that are not given are tuned."""
    options.check_option("--task", task, _TASKS)
    if metric is not None:
        options.check_option("--metric", metric, METRICS)
    if not time_limit >= 0:
        raise InputError(
            f"--time-limit must be a number of seconds, 0 or more; got {time_limit:g}."
        )
    options.check_option("--model", model, _MODELS)
    options.check_option("--scale", scale, _SCALES)
    flags = {"kernel": kernel, "C": cost, "gamma": gamma and _value(gamma)}
    given = _parameters(flags, param or [])
    if output == "-":
        raise InputError("A model cannot go to standard output. Give -o the name of a file.")
    options.check_output(output, data)

    from widemargin.auto import training
    from widemargin.auto.description import describe, notable_parameters
    from widemargin.readers.dataset import read_dataset
    from widemargin.storage.model_file import save

    request = training.Request(
        model=model,
        task=task,
        parameters=given,
        scale=scale,
        folds=cv,
        metric=metric,
        time_limit=time_limit,
        seed=seed,
        n_jobs=jobs,
        verbose=printing.on_terminal(),
    )
    dataset = read_dataset(data, index_base=index_base, n_jobs=jobs)
    start = time.perf_counter()
    pipeline, chosen_task, tuning = training.train(dataset, request)
    seconds = time.perf_counter() - start
    save(pipeline, output)
    if tuning and tuning.limit_reached:
        printing.notify(
            "warning",
            f"tuning stopped at --time-limit {time_limit:g}, so another run may choose other "
            "values. Allow more time for a better and repeatable choice.",
        )

    facts, (n_rows, n_features) = describe(pipeline), dataset.X.shape
    notable = notable_parameters(pipeline)
    defaults = [
        name for name in notable if name not in {*given, *(tuning.chosen if tuning else ())}
    ]
    if as_json:
        run = {"path": output, "n": n_rows, "seconds": seconds, "defaults": defaults}
        printing.print_json(run | {"task": chosen_task, "tuning": tuning and vars(tuning)} | facts)
        return
    shape = f"{printing.counted(n_rows, 'row')}, {printing.counted(n_features, 'feature')}"
    untuned = f" (defaults, not tuned: {', '.join(defaults)})" if defaults else ""
    guessed = " (chosen from the labels; if they are classes, add --task classify)"
    target = ("Task", "regress" + (guessed if task == "auto" else ""))
    printing.print_facts(
        [
            ("Data", f"{dataset.name}: {shape}"),
            ("Classes", printing.classes_text(facts["classes"])) if facts["classes"] else target,
            ("Scaling", facts["scale"] + (" (chosen automatically)" if scale == "auto" else "")),
            ("Model", f"{facts['model']}, {printing.parameters_text(notable)}{untuned}"),
            *(_tuning_facts(tuning, n_rows) if tuning else ()),
            *printing.solution_facts(facts),
            ("Saved", f"{output}, trained in {seconds:.2f} s"),
            ("Next", printing.command_line("evaluate", output, "TEST_DATA")),
        ]
    )


def _tuning_facts(tuning: "Tuning", n_rows: int) -> list[tuple[str, str]]:
    names = ", ".join(tuning.chosen)
    if tuning.score is None:
        return [("Tuned", f"no candidate was scored, so {names} are first guesses")]
    tried = f"{printing.counted(tuning.candidates, 'candidate')} in {tuning.seconds:.1f} s"
    ending = ", until the time limit" if tuning.limit_reached else ""
    score = f"{tuning.score:.2%}" if "accuracy" in tuning.metric else f"{tuning.score:.5g}"
    rows = f"all {n_rows:,}" if tuning.rows == n_rows else f"{tuning.rows:,} of the"
    return [
        ("Tuned", f"{names}, from {tried}{ending}"),
        (
            "Score",
            f"{tuning.metric} {score}, by {tuning.folds}-fold cross-validation on {rows} rows",
        ),
    ]


def _parameters(flags: dict[str, Any], assignments: list[str]) -> dict[str, Any]:
    given = {name: value for name, value in flags.items() if value is not None}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals and text):
            raise InputError(f"--param takes NAME=VALUE, such as degree=2; got {assignment!r}.")
        if name in given:
            raise InputError(f"{name} is given twice. Keep one of them.")
        given[name] = _value(text)
    return given


def _value(text: str) -> Any:
    """A number, true, false, none or a Python literal such as {1: 5}; otherwise the text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    for parse in (int, float, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    return text
