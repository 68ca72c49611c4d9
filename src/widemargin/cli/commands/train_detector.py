"""`widemargin train --task detect`."""

import time
from typing import TYPE_CHECKING

import typer

from widemargin.cli import detection_scores, options, printing, reporting
from widemargin.preprocessing.choices import BACKBONE
from widemargin.report.wording import detector_facts, parameters_text, solution_facts
from widemargin.runtime.errors import InputError
from widemargin.runtime.words import counted
from widemargin.train.request import Request

if TYPE_CHECKING:
    from widemargin.readers.annotations.folder import Export
    from widemargin.vision.detection.detector import Detector

_FLAGS = {"data", "output", "task", "cost", "param", "jobs", "seed", "as_json", "report"}


def train_detector(
    context: typer.Context, folder: str, request: Request, output: str, as_json: bool
) -> None:
    detector, report = _detector(context, request), context.params["report"]
    reporting.check(report)

    from widemargin.readers.annotations.folder import read_export
    from widemargin.runtime.limits import thread_count

    start = time.perf_counter()
    with reporting.noted_warnings() as warned:
        if export := read_export(folder, "train", thread_count(detector.n_jobs)):
            data, document = _from_annotations(detector, folder, export)
        elif report:
            raise InputError("--report does not apply to crops, which have no held-out images.")
        else:
            data, document = _from_crops(detector, folder)
    seconds = time.perf_counter() - start

    from widemargin.report.description import describe, notable_parameters
    from widemargin.storage.model_file import save

    save(detector.set_params(n_jobs=None, verbose=False), output)
    about = describe(detector)
    facts = [
        ("Data", data),
        ("Model", f"Detector, {parameters_text({'C': detector.C} | notable_parameters(detector))}"),
        *detector_facts(about),
        *solution_facts(about),
        *(_held_out_facts(detector) if export else ()),
        ("Saved", f"{output}, trained in {seconds:.2f} s"),
    ]
    if as_json:
        printing.print_json({"path": output, "seconds": seconds} | document | about)
    else:
        steps = [("Next", printing.command_line("detect", output, "IMAGES") + " --draw boxes")]
        if export:
            test = folder if export.part else "TEST_DATA"
            steps.append(("", printing.command_line("evaluate", output, test)))
        printing.print_facts(facts + steps)
        if export and detector.held_out_.n_images:
            detection_scores.print_classes(detector.held_out_, detector.threshold)
    if export and report:
        from widemargin.report.detection import detection_page
        from widemargin.report.page import Run

        method = "These images were held out. The last stage learned from them only afterwards."
        if not detector.held_out_.n_images:
            method = "There are too few images to hold any out, so this page has no scores."
        run = Run("Training report", folder, method, facts, warned, None, detector.brightness_)
        page = detection_page(run, detector.held_out_, list(export.boxes), detector.threshold)
        reporting.write(report, page)


def _detector(context: typer.Context, request: Request) -> "Detector":
    features = context.params["features"]
    kind, _, network = features.partition(":")
    has_network = kind == BACKBONE and "+" not in network
    # Naming what a detector is made of anyway is no mistake.
    implied = {
        "model": ("auto", "svm", "linear"),
        "kernel": ("linear",),
        "features": (features,) if has_network else ("auto", "hog"),
    }
    allowed = _FLAGS | {name for name in implied if context.params.get(name) in implied[name]}
    options.refuse_other_flags(context, allowed, lambda _: "--task detect")

    from widemargin.train.detection import new_detector
    from widemargin.vision.descriptors.backbone import Backbone

    given = {k: v for k, v in request.models.parameters.items() if (k, v) != ("kernel", "linear")}
    if has_network:
        given["backbone"] = network or Backbone().model
    resources = request.resources
    return new_detector(given).set_params(n_jobs=resources.n_jobs, verbose=resources.verbose)


def _from_annotations(
    detector: "Detector", folder: str, export: "Export"
) -> tuple[str, dict[str, object]]:
    """Fits the detector. Returns what it learned from, in words and for JSON."""
    from widemargin.vision.detection.annotations import images_and_annotations

    scores = detector.fit(*images_and_annotations(export)).held_out_
    document = {
        "n": len(export.boxes),
        "n_objects": sum(map(len, export.boxes.values())),
        "format": export.format,
        "held_out": detection_scores.document(scores, detector.threshold),
    }
    return detection_scores.data_text(folder, export), document


def _from_crops(detector: "Detector", folder: str) -> tuple[str, dict[str, object]]:
    from widemargin.train import detection

    examples = detection.read_examples(folder, detector.n_jobs)
    detection.train(detector, examples)
    crops, backgrounds, broken = len(examples.objects), len(examples.backgrounds), examples.n_broken
    text = f"{folder}: {counted(crops, 'crop')}, {counted(backgrounds, 'background')}"
    text += f"; {broken:,} broken, skipped" * bool(broken)
    return text, {"n": crops + backgrounds, "n_objects": crops, "n_broken": broken}


def _held_out_facts(detector: "Detector") -> list[tuple[str, str]]:
    from widemargin.vision.detection.annotated import USELESS

    scores = detector.held_out_
    if not any(len(each.objects) for each in scores.classes.values()):
        return [("AP", "unknown, since no object could be held out")]
    verdict = "This detector is useless: it misses most objects, or most of its boxes are false"
    return [
        (
            "AP",
            f"{detection_scores.ap_text(scores)}, on {counted(scores.n_images, 'held-out image')}",
        ),
        *[("Verdict", verdict)] * (scores.ap50 < USELESS),
        (
            "Threshold",
            f"{detector.threshold:g}; scores are shifted so that 0 gives the best F1 on those",
        ),
    ]
