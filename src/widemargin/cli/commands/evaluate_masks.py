"""`widemargin evaluate`, for a model that labels pixels and a folder with masks."""

import math
from collections.abc import Mapping
from typing import Any

import typer

from widemargin.cli import options, printing, reporting
from widemargin.cli.commands.segment import with_rule
from widemargin.runtime.errors import InputError

_FLAGS = {"model", "data", "map_label", "priors", "report", "jobs", "as_json"}


def takes_masks(model: object, data: str) -> bool:
    """A `PixelClassifier` is also scored on tables of colours."""
    from widemargin.protocol.abilities import Segments, feature_count
    from widemargin.readers.images.folders import is_image_source

    return isinstance(model, Segments) and (is_image_source(data) or not feature_count(model))


def evaluate_masks(context: typer.Context, fitted: Any) -> None:
    options.refuse_other_flags(context, _FLAGS, lambda _: "masks")

    from widemargin.report import segmentation
    from widemargin.runtime.limits import thread_count
    from widemargin.runtime.progress import monitored
    from widemargin.vision.segmentation import scores
    from widemargin.vision.segmentation.legend import match_legend
    from widemargin.vision.segmentation.mask_folders import read_mask_folder
    from widemargin.vision.segmentation.masked_images import MaskedImages

    given = context.params
    model = with_rule(fitted, None, given["priors"], given["jobs"])
    threads = thread_count(given["jobs"])
    with (
        reporting.noted_warnings() as warned,
        monitored("Segmenting", None, printing.on_terminal()) as monitor,
    ):
        folder = read_mask_folder(given["data"], held_out=True)
        data = MaskedImages.of(folder.images, folder.masks, model.brightness_, threads)
        renames = _renames(given["map_label"] or [], model)
        legend = match_legend(_legend(model), data.inventory, folder.class_names, renames)
        tally = scores.tally([model] * len(data), data, legend, threads, monitor)
    figures = segmentation.figures(tally.labels, tally.confusion)
    facts = segmentation.data_facts(given["data"], folder.part, data, legend, len(data))
    if given["as_json"]:
        printing.print_json({"n": len(data), "n_pixels": tally.confusion.sum()} | figures)
    else:
        _print(facts, figures, segmentation.class_rows(tally.labels, tally.confusion))
    if given["report"]:
        from widemargin.report import overlays
        from widemargin.report.page import Run

        facts.append(("Model", f"{given['model']}: {type(model).__name__}"))
        method = (
            f"This is a fair test of {given['model']} only if it did not learn from these images."
        )
        run = Run("Evaluation report", given["data"], method, facts, warned)
        page = overlays.render(run, [model] * len(data), data, legend, tally, threads)
        reporting.write(given["report"], page)


def _legend(model: Any) -> Any:
    """A model that learned from patches knows no values, so only names can match."""
    import numpy as np

    from widemargin.vision.segmentation.legend import Legend
    from widemargin.vision.segmentation.segmenter import Segmenter

    nothing = np.zeros(0, np.int64)
    is_from_masks = isinstance(model, Segmenter)
    return model._legend if is_from_masks else Legend(nothing, nothing, nothing, model.classes_)


def _renames(words: list[str], model: Any) -> dict[str, str]:
    from widemargin.report.wording import classes_text

    classes = [str(label) for label in model.classes_.tolist()]
    for new in (word for word in words[1::2] if word not in classes):
        raise InputError(f"--map-label: {new!r} is not among the model's {classes_text(classes)}.")
    return dict(zip(words[::2], words[1::2], strict=True))


def _print(facts: list[tuple[str, str]], figures: Mapping[str, Any], rows: list[Any]) -> None:
    def text(value: float, form: str) -> str:
        return "none" if math.isnan(value) else format(value, form)

    score = f"{figures['mean_iou']:.3f}, where guessing gives {figures['baseline']:.3f}"
    accuracy = f"{figures['accuracy']:.2%} of the pixels"
    printing.print_facts([*facts, ("Mean IoU", score), ("Accuracy", accuracy)])
    forms = (".1%", ".3f", ".1%", ".1%")
    table = [[label, *map(text, values, forms)] for label, *values in rows]
    print()
    printing.print_table([["label", "pixels", "IoU", "recall", "precision"], *table])
