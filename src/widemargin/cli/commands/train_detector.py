"""`widemargin train --task detect`."""

import time

import typer

from widemargin.cli import options, printing
from widemargin.report.wording import detector_facts, parameters_text, solution_facts
from widemargin.runtime.words import counted
from widemargin.train.request import Request

_FLAGS = {"data", "output", "task", "cost", "param", "jobs", "seed", "as_json"}


def train_detector(
    context: typer.Context, folder: str, request: Request, output: str, as_json: bool
) -> None:
    # Naming what a detector is made of anyway is no mistake.
    implied = {
        "model": ("auto", "svm", "linear"),
        "kernel": ("linear",),
        "features": ("auto", "hog"),
    }
    allowed = _FLAGS | {name for name in implied if context.params.get(name) in implied[name]}
    options.refuse_other_flags(context, allowed, lambda _: "--task detect")

    from widemargin.report.description import describe, notable_parameters
    from widemargin.storage.model_file import save
    from widemargin.train import detection

    given = {k: v for k, v in request.models.parameters.items() if (k, v) != ("kernel", "linear")}
    detector = detection.new_detector(given)
    detector.set_params(n_jobs=request.resources.n_jobs, verbose=request.resources.verbose)
    start = time.perf_counter()
    examples = detection.read_examples(folder, request.resources.n_jobs)
    detection.train(detector, examples)
    seconds = time.perf_counter() - start
    save(detector.set_params(n_jobs=None, verbose=False), output)
    facts, crops, backgrounds = describe(detector), len(examples.objects), len(examples.backgrounds)
    if as_json:
        counts = {"n": crops + backgrounds, "n_objects": crops, "n_broken": examples.n_broken}
        printing.print_json({"path": output, "seconds": seconds} | counts | facts)
        return
    broken = f"; {examples.n_broken:,} broken, skipped" * bool(examples.n_broken)
    parameters = parameters_text({"C": detector.C} | notable_parameters(detector))
    printing.print_facts(
        [
            (
                "Data",
                f"{folder}: {counted(crops, 'crop')}, {counted(backgrounds, 'background')}{broken}",
            ),
            ("Model", f"Detector, {parameters}"),
            *detector_facts(facts),
            *solution_facts(facts),
            ("Saved", f"{output}, trained in {seconds:.2f} s"),
            ("Next", printing.command_line("detect", output, "IMAGES") + " --draw boxes"),
        ]
    )
