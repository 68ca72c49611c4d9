"""Redraw the pictures of docs/gallery.md: `python examples/gallery/draw.py [NAME ...]`."""

import io
import runpy
import sys
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
from PIL import Image

HERE = Path(__file__).resolve().parent
PICTURES = HERE.parents[1] / "docs" / "gallery"
NAMES = sorted(path.stem for path in HERE.glob("*.py") if path.stem != "draw")
MOST_BYTES = 80_000
STYLE = {
    # Okabe and Ito's colours, as in wm.plot.
    "axes.prop_cycle": plt.cycler(color=["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9"]),
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.fontsize": 9,
    "savefig.dpi": 110,
}


def draw(name, folder):
    """Run one example, save its figure in `folder`, and return its variables."""
    plt.switch_backend("agg")
    with plt.style.context(["default", STYLE]), mock.patch.object(plt, "show"):
        variables = runpy.run_path(str(HERE / f"{name}.py"))
        variables["figure"].savefig(full := io.BytesIO(), format="png")
    plt.close(variables["figure"])
    picture, path = Image.open(full).convert("RGB"), folder / f"{name}.png"
    for colors in (256, 64, 16):
        picture.quantize(colors, Image.Quantize.MAXCOVERAGE).save(path)
        if path.stat().st_size <= MOST_BYTES:
            break
    return variables


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        draw(name, PICTURES)
