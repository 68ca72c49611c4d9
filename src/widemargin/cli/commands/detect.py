"""`widemargin detect`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from widemargin.cli import options, outputs, pictures, printing
from widemargin.runtime.errors import InputError
from widemargin.runtime.limits import thread_count
from widemargin.runtime.progress import monitored
from widemargin.runtime.threads import parallel_map, spans
from widemargin.runtime.words import counted

_BATCH = 256  # images


def _number(metavar: str, meaning: str) -> Any:
    return typer.Option(metavar=metavar, help=meaning)


def detect(
    model: options.ModelFile,
    images: pictures.Images,
    output: options.Results = "-",
    threshold: Annotated[
        float | None,
        _number("X", "Report boxes that score above this. Default: 0. Lower finds more."),
    ] = None,
    draw: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write each image there, with its boxes.")
    ] = None,
    min_width: Annotated[
        float | None, _number("PIXELS", "The narrowest object. Default: from training.")
    ] = None,
    max_width: Annotated[
        float | None, _number("PIXELS", "The widest object. Default: from training.")
    ] = None,
    jobs: options.Jobs = None,
) -> None:
    """Find objects in images. Writes path,x,y,width,height,score,label, in pixels."""
    form = options.results_form(output)
    given = {"threshold": threshold, "min_width": min_width, "max_width": max_width, "n_jobs": jobs}
    detector = _load(model, {name: value for name, value in given.items() if value is not None})
    folder = None if draw is None else Path(draw)
    paths = pictures.inputs(images, folder, "--draw")
    drawn: list[Path] = []
    if folder is not None:
        drawn = [folder / f"{name}-boxes.png" for name in pictures.names(paths)]
        pictures.make_folder(folder, drawn[-1])
    outputs.check([output], [model, *paths], drawn)
    targets: Sequence[Path | None] = drawn or [None] * len(paths)

    from widemargin.cli import writing

    counts: list[int] = []  # of boxes, for each image that was read
    batches = _batches(detector, paths, targets, counts, printing.has_room_for_bar(output))
    with printing.until_pipe_closes():
        writing.write(output, form, batches)
        done = f"found {counted(sum(counts), 'box', 'boxes')} in {counted(len(counts), 'image')}"
        done += f"; wrote {output}" * (output != "-") + f"; drew them in {draw}" * bool(draw)
        advice = ". Try a lower --threshold or --min-width" * (not sum(counts))
        printing.notify("note", done + advice)


def _load(path: str, settings: dict[str, Any]) -> Any:
    from widemargin.storage.model_file import load
    from widemargin.vision.detection.detector import Detector

    detector = load(path)
    if not isinstance(detector, Detector):
        raise InputError(f"{path} does not find objects. Make a model with train --task detect.")
    return detector.set_params(**settings)


def _batches(
    detector: Any,
    paths: Sequence[str],
    targets: Sequence[Path | None],
    counts: list[int],
    is_shown: bool,
) -> Iterator[dict[str, Any]]:
    """A broken image is named and passed over. If all are broken, nothing is written."""
    with monitored("Detecting", None, is_shown) as monitor:

        def run(place: int) -> Any:
            monitor.tick(place / len(paths))
            return _search(detector, paths[place], targets[place])

        for span in spans(len(paths), _BATCH):
            results = parallel_map(run, range(len(paths))[span], thread_count(detector.n_jobs))
            found = {}
            for path, result in zip(paths[span], results, strict=True):
                if not isinstance(result, str):
                    found[path] = result
                elif len(paths) == 1:
                    raise InputError(result)
                else:
                    printing.notify("warning", result)
            if found:
                counts += [len(boxes) for boxes, _ in found.values()]
                yield _columns(found)
    if not counts:
        raise InputError("No image could be read.")


def _search(detector: Any, path: str, target: Path | None) -> Any:
    """The image's boxes and labels, or why it cannot be read."""
    from widemargin.readers.images.decoding import BrokenImageError, read_image

    try:
        pixels = read_image(path, brightness=detector.brightness_)
    except BrokenImageError as error:
        return str(error)
    found = detector.detect(pixels, return_labels=True)
    if target is not None:
        pictures.save(detector.draw(pixels, *found), target)
    return found


def _columns(found: dict[str, Any]) -> dict[str, Any]:
    import numpy as np

    from widemargin.readers.table import Texts

    boxes, labels = map(np.concatenate, zip(*found.values(), strict=True))
    owners = np.repeat(np.arange(len(found)), [len(rows) for rows, _ in found.values()])
    classes, codes = np.unique(labels, return_inverse=True)
    whole = dict(
        zip(("x", "y", "width", "height"), np.rint(boxes[:, :4]).astype(int).T, strict=True)
    )
    return {
        "path": Texts(owners, np.array(list(found), object)),
        **whole,
        "score": boxes[:, 4].round(4),
        "label": Texts(codes, classes.astype(object)),
    }
