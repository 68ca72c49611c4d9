"""For commands that read many images and write pictures of each into a folder, named by `flag`."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from widemargin.cli import printing
from widemargin.runtime.errors import InputError
from widemargin.runtime.files import atomic_write, check_writable

Images = Annotated[
    list[str], typer.Argument(metavar="IMAGES...", help="Image files, or folders of them.")
]

_RESULTS = ("-boxes.png", "-mask.png", "-overlay.png", "legend.png")
_LONGEST_NAME = 200  # bytes, which leaves room for the ending


def inputs(sources: Sequence[str], output: Path | None, flag: str) -> list[str]:
    """Each image once. Earlier results in an output folder inside an input folder are no inputs."""
    from widemargin.readers.images.folders import FORMATS, list_images

    paths, results = dict[Path, str](), output and output.resolve()
    for source in sources:
        found = list_images(source)
        holds_results = results and Path(source).resolve() in results.parents
        for path in found.paths:
            real = Path(os.path.realpath(path))
            if not (holds_results and real.parent == results and real.name.endswith(_RESULTS)):
                paths.setdefault(real, path)
        if others := found.unsupported:
            message = f"passed over {len(others):,} file(s) not in {FORMATS}, such as {others[0]}."
            printing.notify("warning", message)
    if not paths:
        raise InputError(f"The only images are earlier results in {flag} {output}.")
    return list(paths.values())


def names(paths: Sequence[str]) -> list[str]:
    """A file's own name. Where two would clash, also its folder or its ending, or else a number."""
    files = [Path(path).absolute() for path in paths]
    stems = Counter(file.stem.casefold() for file in files)
    siblings = Counter((file.parent, file.stem.casefold()) for file in files)
    names, taken = [], set()
    for file in files:
        twins = siblings[file.parent, file.stem.casefold()]
        words = [file.parent.name] * (stems[file.stem.casefold()] > twins) + [file.stem]
        name = "-".join(words + [file.suffix[1:]] * (twins > 1))
        while len(os.fsencode(name)) > _LONGEST_NAME:
            name = name[:-1]
        unique, number = name, 1
        while unique.casefold() in taken:
            unique = f"{name}-{(number := number + 1)}"
        taken.add(unique.casefold())
        names.append(unique)
    return names


def make_folder(folder: Path, sample: Path) -> None:
    """`sample` is one of the files that it must take."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "it is a file" if folder.is_file() else error.strerror
        raise InputError(f"Cannot make the folder {folder}: {cause}. Choose another.") from error
    check_writable(sample)


def refuse_masks(data: str) -> None:
    """Before a folder's own folders are taken for classes."""
    if Path(data).is_dir():
        from widemargin.vision import layouts

        layouts.refuse_masks(data)


def save(picture: Any, path: Path) -> None:
    with atomic_write(path) as file:
        picture.save(file, "PNG", compress_level=1 if picture.mode == "RGB" else 6)
