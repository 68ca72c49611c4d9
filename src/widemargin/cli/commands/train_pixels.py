"""`widemargin train --task segment`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from widemargin.cli import learning, options, printing
from widemargin.cli.commands.train_masks import train_masks
from widemargin.report.wording import classes_text, parameters_text
from widemargin.runtime.errors import InputError
from widemargin.runtime.words import counted
from widemargin.train.request import Request

if TYPE_CHECKING:
    from widemargin.train.segmentation import Trained

_FOR_ANY_DATA = {"data", "output", "task", "model", "param", "probability", "costs", "time_limit"}
_FOR_ANY_DATA |= {"jobs", "seed", "as_json"}
_FOR_FILES = {"target", "ignore", "weight", "unlabelled", "index_base"}
_FOR_FILES |= {"sep", "decimal", "encoding", "header", "sheet"}


def train_pixels(
    context: typer.Context, source: learning.Source, request: Request, output: str, as_json: bool
) -> None:
    from widemargin.vision.segmentation.mask_folders import has_masks

    if has_masks(source.path):
        train_masks(context, request, output, as_json)
        return
    is_folder = Path(source.path).is_dir()
    allowed = _FOR_ANY_DATA if is_folder else _FOR_ANY_DATA | _FOR_FILES
    options.refuse_other_flags(context, allowed, _case)
    if request.models.model not in ("auto", "bayes"):
        raise InputError(
            f"--task segment learns colour densities, so it takes no --model "
            f"{request.models.model}. Choose the kind with --param density=mixture, histogram, "
            "gaussian or kde."
        )
    from widemargin.report.description import describe, notable_parameters
    from widemargin.storage.model_file import save
    from widemargin.train import segmentation

    model = segmentation.new_model(
        request.models.parameters, n_jobs=request.resources.n_jobs, random_state=request.models.seed
    )
    model.set_params(
        max_time=max(request.resources.time_limit, 1e-9), verbose=request.resources.verbose
    )
    start = time.perf_counter()
    trained, origin = (_from_folder if is_folder else _from_file)(model, source, request)
    seconds = time.perf_counter() - start
    save(model.set_params(n_jobs=None, max_time=None, verbose=False), output)
    if as_json:
        figures = {"n": model.class_count_.sum().round().astype(int), "accuracy": trained.accuracy}
        printing.print_json(
            {"path": output, "seconds": seconds, "task": "segment"} | figures | describe(model)
        )
        return
    given = {"density": model.density} | notable_parameters(model)
    given.pop("costs", None)
    shares = zip(model.classes_.tolist(), model.class_prior_, strict=True)
    facts = [
        ("Data", f"{source.path}: {origin}, in {counted(trained.n_colors, 'colour')}"),
        ("Classes", classes_text([f"{label} (prior {share:.1%})" for label, share in shares])),
        ("Model", f"PixelClassifier, {parameters_text(given)}"),
    ]
    if trained.accuracy is not None:
        facts.append(
            (
                "Accuracy",
                f"{trained.accuracy:.2%} of pixels, on {trained.held_out} that were held out",
            )
        )
    facts.append(("Saved", f"{output}, trained in {seconds:.2f} s"))
    facts.append(("Next", printing.command_line("segment", output, "IMAGES") + " -o masks"))
    printing.print_facts(facts)


def _case(option: str) -> str:
    return "--task segment" + " from a folder" * (option in _FOR_FILES)


def _from_folder(model: Any, source: learning.Source, request: Request) -> tuple["Trained", str]:
    from widemargin.inference.matching import match_costs
    from widemargin.readers.decisions import read_costs
    from widemargin.train.segmentation import train_on_patches
    from widemargin.vision.folders import load_image_folder

    paths, labels = load_image_folder(source.path)
    if source.costs is not None:
        classes = {label: label for label in labels.tolist()}
        model.costs = match_costs(read_costs(source.costs), classes, source.costs)
    trained = train_on_patches(model, paths, labels)
    pixels = counted(round(model.class_count_.sum()), "pixel")
    return trained, f"{counted(len(paths), 'patch', 'patches')}, {pixels}"


def _from_file(model: Any, source: learning.Source, request: Request) -> tuple["Trained", str]:
    from widemargin.readers.images.folders import is_image_source
    from widemargin.train.segmentation import train_on_table

    if is_image_source(source.path):
        raise InputError(
            f"{source.path} is one image. --task segment learns from a folder with images "
            "and masks, from a folder of patches for each class, or from a table of R, G, B and "
            "label."
        )
    examples, request, _ = learning.read_examples(source, request)
    model.costs = request.models.costs
    trained = train_on_table(model, examples, "column_order" in request.models.parameters)
    skipped = "".join(f", {count:,} skipped {why}" for why, count in examples.skipped.items())
    return trained, f"{counted(len(examples.y), 'row')} of {model.column_order.upper()}{skipped}"
