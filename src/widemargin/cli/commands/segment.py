"""`widemargin segment`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from widemargin.cli import options, outputs, pictures, printing
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import atomic_write

_PICTURES = ("mask", "overlay")
_LEGENDS = ("legend.png", "legend.json")


def segment(
    model: options.ModelFile,
    images: pictures.Images,
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="DIR", help="Where to write the pictures.")
    ],
    costs: options.Costs = None,
    priors: options.Priors = None,
    jobs: options.Jobs = None,
    as_json: options.AsJson = False,
) -> None:
    """Label every pixel, and write a mask and an overlay for each image."""
    from widemargin.runtime.limits import thread_count
    from widemargin.runtime.progress import monitored
    from widemargin.runtime.threads import parallel_map

    segmenter, folder = _load(model, costs, priors, jobs), Path(output)
    paths = pictures.inputs(images, folder, "-o")
    targets = [
        {kind: folder / f"{name}-{kind}.png" for kind in _PICTURES}
        for name in pictures.names(paths)
    ]
    written = [path for own in targets for path in own.values()] + [folder / x for x in _LEGENDS]
    pictures.make_folder(folder, written[-1])
    outputs.check([], [model, *paths, costs, priors], written)
    with monitored("Segmenting", None, printing.on_terminal() and len(paths) > 1) as monitor:

        def run(place: int) -> dict[str, Any]:
            monitor.tick(place / len(paths))
            return _segment_file(segmenter, paths[place], targets[place])

        results = parallel_map(run, range(len(paths)), thread_count(jobs))
    for result in results:
        if "error" in result and len(results) > 1:
            printing.notify("warning", result["error"])
    if all("error" in result for result in results):
        raise InputError("No image could be read." if len(results) > 1 else results[0]["error"])
    legend = _write_legend(segmenter, folder)
    if as_json:
        printing.print_json({"legend": legend, "images": results})
    else:
        _print_results([result for result in results if "error" not in result], legend, folder)


def _load(path: str, costs: str | None, priors: str | None, jobs: int | None) -> Any:
    from widemargin.protocol.abilities import Segments
    from widemargin.storage.model_file import load

    model = load(path)
    if not isinstance(model, Segments):
        raise InputError(f"{path} does not label pixels. Make a model with train --task segment.")
    return with_rule(model, costs, priors, jobs)


def with_rule(model: Any, costs: str | None, priors: str | None, jobs: int | None) -> Any:
    """The model, under the costs and priors of these files."""
    import numpy as np

    from widemargin.inference import matching
    from widemargin.readers import decisions

    classes = {str(label): label for label in model.classes_.tolist()}
    if costs is not None:
        model.costs = matching.match_costs(decisions.read_costs(costs), classes, costs)
    if priors == "uniform" and not Path(priors).exists():
        model.priors = priors
    elif priors is not None:
        model.priors = matching.match_priors(decisions.read_priors(priors), classes, priors)
    model.n_jobs = jobs
    model.segment(np.zeros((1, 1), np.uint8))  # makes any table before threads need it
    return model


def _segment_file(model: Any, path: str, targets: dict[str, Path]) -> dict[str, Any]:
    from widemargin.readers.images.decoding import BrokenImageError, read_image
    from widemargin.vision.segmentation import drawing

    try:
        pixels = read_image(path, color=True, brightness=model.brightness_)
    except BrokenImageError as error:
        return {"path": path, "error": str(error)}
    mask, colors = model.segment(pixels), model.colors_
    picture = drawing.mask_image(mask, colors)
    pictures.save(picture, targets["mask"])
    pictures.save(drawing.overlay_image(pixels, mask, colors), targets["overlay"])
    counts = zip(model.actions_.tolist(), picture.histogram(), strict=False)
    shares = {str(label): count / mask.size for label, count in counts}
    return {"path": path, **{kind: str(file) for kind, file in targets.items()}, "shares": shares}


def _write_legend(model: Any, folder: Path) -> list[dict[str, Any]]:
    from widemargin.vision.segmentation import drawing

    labels, colors = [str(label) for label in model.actions_.tolist()], model.colors_
    pictures.save(
        drawing.legend_image(list(map(printing.printable, labels)), colors), folder / _LEGENDS[0]
    )
    legend = [
        {"value": value, "label": label, "color": f"#{color.tobytes().hex()}"}
        for value, (label, color) in enumerate(zip(labels, colors, strict=True))
    ]
    with atomic_write(folder / _LEGENDS[1]) as file:
        file.write(json.dumps(legend, indent=2).encode() + b"\n")
    return legend


def _print_results(results: list[dict[str, Any]], legend: list[Any], folder: Path) -> None:
    rows = [["Value", "Label", "Colour", "Share"]]
    for entry in legend:
        share = sum(result["shares"][entry["label"]] for result in results) / len(results)
        rows.append([str(entry["value"]), entry["label"], entry["color"], f"{share:.1%}"])
    printing.print_table(rows)
    first, more = results[0], len(results) - 1
    facts = [
        (kind.capitalize(), first[kind] + f", and {more:,} more" * (more > 0)) for kind in _PICTURES
    ]
    print()
    printing.print_facts([*facts, ("Legend", str(folder / _LEGENDS[0]))])
