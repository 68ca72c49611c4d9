"""`widemargin train`."""

import ast
import contextlib
import time
from typing import Annotated, Any

import typer

from widemargin.auto.families import FAMILIES, SCALINGS
from widemargin.cli import options, printing
from widemargin.runtime.errors import InputError

_MODELS, _SCALES = ("auto", *FAMILIES), ("auto", *SCALINGS)
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def train(
    data: options.Data,
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="MODEL", help="Where to save the model.")
    ] = "model.wm",
    model: Annotated[
        str, typer.Option(metavar="|".join(_MODELS), help="The kind of model. auto is svm.")
    ] = "auto",
    kernel: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For svm: rbf (default), linear, poly, exp_chi2, ..."),
    ] = None,
    cost: Annotated[
        float | None,
        typer.Option(
            "-C", metavar="X", help="The cost of errors on the training data. Default: 1."
        ),
    ] = None,
    gamma: Annotated[
        str | None,
        typer.Option(metavar="X", help="The kernel's gamma: a number, scale (default) or auto."),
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
    index_base: options.IndexBase = None,
    jobs: options.Jobs = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="Seeds every random choice.")
    ] = 0,
    as_json: options.AsJson = False,
) -> None:
    """Fit a model to labelled data, and save it."""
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

    estimator = training.make_estimator(training.family_named(model), given, seed)
    dataset = read_dataset(data, index_base=index_base, n_jobs=jobs)
    start = time.perf_counter()
    pipeline = training.train(dataset, estimator, scale, jobs, verbose=printing.on_terminal())
    seconds = time.perf_counter() - start
    save(pipeline, output)

    facts, (n_rows, n_features) = describe(pipeline), dataset.X.shape
    notable = notable_parameters(pipeline)
    defaults = [name for name in notable if name not in given]
    if as_json:
        run = {"path": output, "n": n_rows, "seconds": seconds, "defaults": defaults}
        printing.print_json(run | facts)
        return
    shape = f"{printing.counted(n_rows, 'row')}, {printing.counted(n_features, 'feature')}"
    untuned = f" (defaults, not tuned: {', '.join(defaults)})" if defaults else ""
    printing.print_facts(
        [
            ("Data", f"{dataset.name}: {shape}"),
            ("Classes", printing.classes_text(facts["classes"])),
            ("Scaling", facts["scale"] + (" (chosen automatically)" if scale == "auto" else "")),
            ("Model", f"{facts['model']}, {printing.parameters_text(notable)}{untuned}"),
            *printing.solution_facts(facts),
            ("Saved", f"{output}, trained in {seconds:.2f} s"),
            ("Next", printing.command_line("evaluate", output, "TEST_DATA")),
        ]
    )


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
