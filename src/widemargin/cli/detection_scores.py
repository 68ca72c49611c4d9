"""A detector's scores as `train` and `evaluate` give them: in words, as JSON, and as a page."""

import math
from typing import TYPE_CHECKING

from widemargin.cli import printing
from widemargin.runtime.words import counted

if TYPE_CHECKING:
    from widemargin.readers.annotations.folder import Export
    from widemargin.vision.detection.scoring import Scores


def data_text(name: str, export: "Export") -> str:
    boxes = counted(sum(map(len, export.boxes.values())), "box", "boxes")
    part = f", from its {export.part} part" if export.part else ""
    return f"{name}: {counted(len(export.boxes), 'image')} with {boxes} ({export.format}){part}"


def ap_text(scores: "Scores") -> str:
    return f"{scores.ap50:.3f} at overlap 0.5; {scores.ap:.3f} over overlaps from 0.5 to 0.95"


def print_classes(scores: "Scores", threshold: float) -> None:
    def text(value: float, form: str) -> str:
        return "-" if math.isnan(value) else format(value, form)

    table = [["label", "objects", "AP at 0.5", "AP", "precision", "recall"]]
    for label, each in scores.classes.items():
        shares = [text(share, ".1%") for share in each.at(threshold)]
        aps = [text(ap, ".3f") for ap in (each.ap50, each.ap)]
        table.append([label, f"{len(each.objects):,}", *aps, *shares])
    print()
    printing.print_table(table, to_the_left=[0])


def document(scores: "Scores", threshold: float) -> dict[str, object]:
    classes = {
        label: {"n": len(each.objects), "ap50": each.ap50, "ap": each.ap}
        | dict(zip(("precision", "recall"), each.at(threshold), strict=True))
        for label, each in scores.classes.items()
    }
    means = {"n": scores.n_images, "ap50": scores.ap50, "ap": scores.ap}
    return means | {"threshold": threshold, "classes": classes}
