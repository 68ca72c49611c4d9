"""A decision tree, as boxes and branches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from widemargin.models.trees.decision import DecisionTreeClassifier, DecisionTreeRegressor
from widemargin.models.trees.structure import Structure
from widemargin.plot import inputs, style, text
from widemargin.protocol.parameters import check_number
from widemargin.runtime.errors import InputError

_MOST_BOXES = 255
_DIGITS, _TERMS = 4, 3
_TYPE = 9.0  # points
_LETTER, _LINE = 0.62, 1.25  # a letter's width and a line's height, in type sizes


class _Box(NamedTuple):
    node: int
    x: float  # in letters
    depth: int
    lines: list[str]
    children: tuple[int, ...]  # places among the boxes


def tree(
    model: DecisionTreeClassifier | DecisionTreeRegressor,
    *,
    feature_names: Sequence[str] | None = None,
    max_depth: int | None = 3,
    ax: Axes | None = None,
) -> Axes:
    """A fitted decision tree, as boxes and branches.

    A row takes the left branch where a box's test holds. A box has the colour of its commonest
    class, the stronger the purer, or in a regression tree the darker the higher its mean. Branches
    are as wide as their share of the rows, and a dashed box is split further than is drawn.

    Parameters
    ----------
    model : DecisionTreeClassifier or DecisionTreeRegressor
        A fitted tree, or one of an ensemble's `estimators_`.
    feature_names : list of str or None, default=None
        A name for each column. None takes those of a data frame.
    max_depth : int or None, default=3
        The deepest level to draw. None is the whole tree.
    ax : Matplotlib axis or None, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    Matplotlib axis
        The one that was drawn on.

    Examples
    --------
    >>> import widemargin as wm
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = wm.plot.tree(wm.DecisionTreeClassifier().fit(X, y), max_depth=2)
    """
    if not isinstance(model, DecisionTreeClassifier | DecisionTreeRegressor):
        remedy = "Of an ensemble, pass one of its estimators_."
        kind = f"{type(model).__module__.partition('.')[0]}'s {type(model).__name__}"
        raise InputError(f"plot.tree draws one of widemargin's trees, not {kind}. {remedy}")
    check_number("max_depth", max_depth, at_least=0, integer=True, optional=True)
    names, classes = model._names(feature_names), inputs.classes_of(model)
    shown = (None if words is None else text.shown(words) for words in (names, classes))
    boxes = _lay_out(model.tree_, max_depth, *shown)

    left = min(box.x - _width(box.lines) / 2 for box in boxes)
    right = max(box.x + _width(box.lines) / 2 for box in boxes)
    levels = max(box.depth for box in boxes) + 1
    wide = (right - left) * _LETTER
    tall = levels * (max(len(box.lines) for box in boxes) + 2.5) * _LINE
    ax = style.axis(ax, min(40, wide * _TYPE / 72 + 0.2), min(40, tall * _TYPE / 72 + 0.2))
    room = (np.array(style.size_in_points(ax)) / (wide, tall)).min()
    ax.set(xlim=(left, right), ylim=(levels - 0.5, -0.5))
    ax.set_axis_off()
    _draw(ax, model.tree_, boxes, classes is not None, min(_TYPE + 2, 1.1 * room))
    return ax


def _width(lines: list[str]) -> float:
    return max(map(text.columns_of, lines)) + 4


def _lay_out(
    nodes: Structure, max_depth: int | None, names: list[str] | None, classes: list[str] | None
) -> list[_Box]:
    """Children before parents. A box goes as far left as its own level and its children allow."""
    boxes: list[_Box] = []
    edges: dict[int, float] = {}  # by depth, how far to the right the boxes reach

    def place(node: int, depth: int) -> int:
        if len(boxes) + depth >= _MOST_BOXES:
            raise InputError(f"More than {_MOST_BOXES} boxes cannot be read. Lower max_depth.")
        count, first, child = nodes.n_node_samples[node], len(boxes), nodes.children_left[node]
        lines = [nodes.outcome(node, classes, _DIGITS), f"{count:,} row{'s' * int(count != 1)}"]
        children: tuple[int, ...] = ()
        if child > 0 and depth != max_depth:
            lines[:0] = nodes.conditions(node, names, _DIGITS, _TERMS, "\n")[0].split("\n")
            children = place(child, depth + 1), place(child + 1, depth + 1)
        least = edges.get(depth, 0.0) + _width(lines) / 2
        middle = float(np.mean([boxes[at].x for at in children])) if children else least
        if middle < least:
            boxes[first:] = [box._replace(x=box.x + least - middle) for box in boxes[first:]]
        boxes.append(_Box(node, max(middle, least), depth, lines, children))
        edges.update((box.depth, box.x + _width(box.lines) / 2) for box in boxes[first:])
        return len(boxes) - 1

    place(0, 0)
    return boxes


def _draw(ax: Axes, nodes: Structure, boxes: list[_Box], by_class: bool, size: float) -> None:
    values = nodes.value[[box.node for box in boxes]].reshape(len(boxes), -1)
    for box, colour in zip(boxes, _colours(values, by_class), strict=True):
        for answer, child in zip(("yes", "no"), (boxes[at] for at in box.children), strict=False):
            share = nodes.n_node_samples[child.node] / nodes.n_node_samples[0]
            line = {"color": style.FAINT, "linewidth": size * (0.1 + 0.7 * share)}
            ax.plot([box.x, child.x], [box.depth, child.depth], **line)
            if box.depth == 0:
                side = {"ha": "right" if answer == "yes" else "left", "va": "bottom"}
                x = (box.x + child.x) / 2
                text.write(ax, x, 0.5, f"  {answer}  ", fontsize=size, color=style.GREY, **side)
        is_cut = not box.children and nodes.children_left[box.node] > 0
        frame = {"boxstyle": "round,pad=0.45", "facecolor": colour, "edgecolor": style.GREY}
        look = {"bbox": frame | {"linestyle": "--" if is_cut else "-", "linewidth": 0.8}}
        ink, words = style.ink_on(colour), "\n".join(box.lines)
        text.write(ax, box.x, box.depth, words, fontsize=size, color=ink, in_layout=False, **look)


def _colours(values: np.ndarray, by_class: bool) -> list[tuple[float, ...]]:
    if not by_class:
        levels = (values[:, 0] - values[:, 0].min()) / (np.ptp(values[:, 0]) or 1)
        return [tuple(colour) for colour in style.BLUES(0.8 * levels)]
    chance = 1 / values.shape[1]
    strength = 0.08 + 0.5 * (values.max(axis=1, keepdims=True) - chance) / (1 - chance)
    hues = np.array([to_rgb(style.COLORS[k % len(style.COLORS)]) for k in values.argmax(axis=1)])
    return [tuple(colour) for colour in 1 - strength * (1 - hues)]
