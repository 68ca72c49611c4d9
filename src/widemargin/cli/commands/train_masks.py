"""`widemargin train --task segment`, on a folder with masks."""

import time
from typing import TYPE_CHECKING

import typer

from widemargin.cli import options, printing, reporting
from widemargin.cli.flags import with_flags
from widemargin.runtime.errors import InputError
from widemargin.train.request import Request

if TYPE_CHECKING:
    from widemargin.vision.segmentation.segmenter import HeldOut, Segmenter

_FLAGS = {"data", "output", "task", "param", "unlabelled", "time_limit", "report"}
_FLAGS |= {"jobs", "seed", "as_json"}
_SET_BY_FLAGS = {"unlabelled", "costs", "max_time", "n_jobs", "random_state", "verbose"}


def train_masks(context: typer.Context, request: Request, output: str, as_json: bool) -> None:
    name, report = context.params["data"], context.params["report"]
    options.refuse_other_flags(context, _FLAGS, _case)
    reporting.check(report)

    from widemargin.report import segmentation
    from widemargin.report.description import describe
    from widemargin.storage.model_file import save
    from widemargin.vision.segmentation.mask_folders import read_mask_folder

    model, start = _new_model(request), time.perf_counter()
    with reporting.noted_warnings() as warned:
        folder = read_mask_folder(name)
        held = model._fit(folder.images, folder.masks, folder.class_names)
    seconds, labels = time.perf_counter() - start, list(map(str, model.classes_.tolist()))
    save(model.set_params(n_jobs=None, max_time=None, verbose=False), output)
    facts = segmentation.training_facts(name, folder.part, model, held)
    facts.append(("Saved", f"{output}, trained in {seconds:.2f} s"))
    if as_json:
        figures = segmentation.figures(labels, model.confusion_)
        figures |= {"score": figures["mean_iou"], "split": segmentation.method_text(held)}
        printing.print_json(
            {"path": output, "seconds": seconds, "n": held.n_given, "cross_validation": figures}
            | describe(model)
        )
    else:
        segment = printing.command_line("segment", output, "IMAGES") + " -o predicted"
        evaluate = printing.command_line("evaluate", output, "TEST_FOLDER")
        printing.print_facts([*facts, ("Next", segment), ("", evaluate)])
    for doubt in segmentation.doubts(labels, model.confusion_):
        printing.notify("warning", doubt)
        warned.append(with_flags(doubt))
    if report:
        model.set_params(n_jobs=request.resources.n_jobs)
        reporting.write(report, _page(name, model, held, facts, warned))


def _case(option: str) -> str:
    hints = {"costs": ". Give it to segment", "features": ". Use --param features=NAME"}
    return "training on masks" + hints.get(option, "")


def _new_model(request: Request) -> "Segmenter":
    from widemargin.readers.tables.names import some
    from widemargin.vision.segmentation.segmenter import Segmenter

    known, resources = sorted(Segmenter().get_params().keys() - _SET_BY_FLAGS), request.resources
    if unknown := [name for name in request.models.parameters if name not in known]:
        raise InputError(
            f"Training on masks has no parameter {some(unknown)}. It has {', '.join(known)}."
        )
    return Segmenter(
        unlabelled=request.data.unlabelled,
        max_time=max(resources.time_limit, 1e-9),
        random_state=request.models.seed,
        n_jobs=resources.n_jobs,
        verbose=resources.verbose,
    ).set_params(**request.models.parameters)


def _page(
    name: str, model: "Segmenter", held: "HeldOut", facts: list[tuple[str, str]], notes: list[str]
) -> str:
    from widemargin.report import overlays, segmentation
    from widemargin.report.page import Run
    from widemargin.vision.segmentation import scores

    models, threads = held.models or [model] * len(held.data), model._threads
    tally = scores.tally(models, held.data, model._legend, threads)
    who = (
        "a copy of the model that did not learn" if held.models else "the model, which has learned"
    )
    method = f"The scores are {segmentation.method_text(held)}."
    method += f" Each overlay is by {who} from that image."
    run = Run("Training report", name, method, facts, notes)
    tally = tally._replace(confusion=model.confusion_)
    return overlays.render(run, models, held.data, model._legend, tally, threads)
