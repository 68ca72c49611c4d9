"""`widemargin evaluate` for a detector."""

import warnings
from typing import TYPE_CHECKING, Any

import typer

from widemargin.cli import detection_scores, options, printing, reporting
from widemargin.report.wording import classes_text
from widemargin.runtime.errors import InputError

if TYPE_CHECKING:
    from widemargin.readers.annotations.folder import Export

_FLAGS = {"model", "data", "map_label", "threshold", "report", "jobs", "as_json"}


def evaluate_detector(context: typer.Context, detector: Any) -> None:
    options.refuse_other_flags(context, _FLAGS, lambda _: "a detector")

    from widemargin.vision.detection.annotations import images_and_annotations, required_export

    given = context.params
    model, data, words = given["model"], given["data"], given["map_label"] or ()
    threshold = detector.threshold if given["threshold"] is None else given["threshold"]
    detector.set_params(threshold=threshold, n_jobs=given["jobs"], verbose=printing.on_terminal())
    with reporting.noted_warnings() as warned:
        export = required_export(data, "test", given["jobs"])
        _rename(export, dict(zip(words[::2], words[1::2], strict=True)), detector.classes_.tolist())
    images, annotations = images_and_annotations(export)
    scores = detector.evaluate(images, annotations)
    facts = [
        ("Data", detection_scores.data_text(data, export)),
        ("AP", detection_scores.ap_text(scores)),
    ]
    if given["as_json"]:
        printing.print_json(detection_scores.document(scores, threshold))
    else:
        printing.print_facts(facts)
        detection_scores.print_classes(scores, threshold)
    if given["report"]:
        from widemargin.report.detection import detection_page
        from widemargin.report.page import Run

        method = f"This is a fair test of {model} only if it did not learn from the same images."
        facts.append(("Model", model))
        run = Run("Evaluation report", data, method, facts, warned, None, detector.brightness_)
        reporting.write(given["report"], detection_page(run, scores, images.tolist(), threshold))


def _rename(export: "Export", renames: dict[str, str], known: list[str]) -> None:
    for boxes in export.boxes.values():
        boxes[:] = [box._replace(label=renames.get(box.label, box.label)) for box in boxes]
    labels = {box.label for boxes in export.boxes.values() for box in boxes}
    if unknown := sorted(labels - set(known)):
        problem = (
            f"The detector does not know these classes ({classes_text(unknown)}). It finds others "
            f"({classes_text(known)}). If only the names differ, add --map-label OLD NEW."
        )
        if len(unknown) == len(labels):
            raise InputError(problem)
        warnings.warn(f"{problem} Otherwise they count with an AP of 0.", stacklevel=2)
