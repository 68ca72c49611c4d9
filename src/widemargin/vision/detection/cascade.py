"""The detector of one class: windows propose, the boxes are corrected, and an SVM rescores them."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from widemargin.protocol.state import SavedState
from widemargin.runtime.threads import checkpoint, spans
from widemargin.vision.descriptors.backbone import Backbone
from widemargin.vision.detection import boxes, patches
from widemargin.vision.detection.correction import Correction
from widemargin.vision.detection.proposals import (
    Search,
    Settings,
    Template,
    propose,
    train_templates,
)
from widemargin.vision.detection.rescoring import Rescorer, Rows
from widemargin.vision.detection.scenes import Scene, Scenes, is_clear

_POSITIVE_IOU, _NEGATIVE_IOU = 0.6, 0.4
_MOST_IMAGES, _POSITIVES, _NEGATIVES = 200, 3000, 6000
_NETWORK_SHARE = 0.15  # of those rows; a network takes far longer over each
_NETWORK_PROPOSALS = 20
_FIRST_STAGE = 1 / 3  # its weight in the score
_SAME_IOU, _MOST_IOU = 0.8, 0.5  # between candidates, and between results
_BATCH = 256


@dataclass(frozen=True)
class Finder:
    """All that comes before the SVM.

    Attributes:
        look: The cuts between the levels of colour histograms, or a network in their place.
    """

    templates: list[Template]
    correction: Correction
    look: np.ndarray | Backbone

    def candidates(self, scene: Scene, search: Search) -> np.ndarray:
        found = propose(self.templates, scene, search)
        if isinstance(self.look, Backbone):
            found = found[: max(_NETWORK_PROPOSALS, np.count_nonzero(found[:, 4] > 0))]
        for span in spans(len(found), _BATCH):
            found[span, :4] = self.correction.apply(scene, boxes.clipped(found[span], scene.size))
        return boxes.suppress(found, 1, len(found), iou=_SAME_IOU)

    def features(self, cut: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        checkpoint()
        if isinstance(self.look, Backbone):
            return patches.layouts(cut), self.look.transform(list(cut))
        return patches.layouts(cut), patches.colors(cut, self.look)

    def rows(self, scenes: Scenes, share: float, mirror: bool) -> Rows:
        """True boxes, candidates on them, and the best others: `share` of the usual number."""
        share *= _NETWORK_SHARE if isinstance(self.look, Backbone) else 1
        places = scenes.sample(math.ceil(share * _MOST_IMAGES))
        each = share * _POSITIVES / max(1, sum(len(scenes.objects(place)) for place in places))
        quota = math.ceil(share * _NEGATIVES / len(places))

        def own_rows(place: int, scene: Scene) -> Rows | None:
            random, objects = np.random.default_rng(place), scenes.objects(place)
            found = self.candidates(scene, Search())[:, :4]
            hits = found[(boxes.ious(found, objects) >= _POSITIVE_IOU).any(axis=1)]
            positives = random.permutation(np.vstack([objects, hits]))
            # With the mirror, there may be room for each in both directions.
            positives = positives.repeat(1 + (mirror and each > 3), axis=0)
            positives = positives[: int(each * len(objects)) + 1]
            # On its own training images the first stage is too good, so add some near misses.
            near = boxes.moved(objects, random.normal(0, 0.4, objects.shape))
            others = np.vstack([found, boxes.clipped(near, scene.size)])
            negatives = others[is_clear(others, scenes.truths[place], _NEGATIVE_IOU)][:quota]
            if not len(chosen := np.vstack([positives, negatives])):
                return None
            cut = patches.cut(scene, chosen, self.correction.grid)
            if mirror:
                cut[1::2] = cut[1::2, :, ::-1]
            is_object = np.arange(len(chosen)) < len(positives)
            return Rows(*self.features(cut), is_object, np.full(len(chosen), place))

        parts = [rows for rows in scenes.map(own_rows, sorted(places), "candidates") if rows]
        return Rows(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Cascade:
    """`offset` is taken from every score, which puts the best threshold at 0."""

    finder: Finder
    rescorer: Rescorer
    offset: float = 0.0

    def find(self, scene: Scene, search: Search, overlap: float | None = None) -> np.ndarray:
        """Boxes of any score, best first, in whole pixels as `widemargin detect` writes them."""
        found, correction = self.finder.candidates(scene, search), self.finder.correction
        for part in (found[span] for span in spans(len(found), _BATCH)):
            layouts, looks = self.finder.features(patches.cut(scene, part, correction.grid))
            scores = self.rescorer.scores(layouts, looks)
            part[:, 4] = (1 - _FIRST_STAGE) * scores + _FIRST_STAGE * part[:, 4] - self.offset
            part[:, :4] = correction.apply(scene, part, layouts)
        if overlap is None:
            kept = boxes.suppress(found, 1, search.most_boxes, iou=_MOST_IOU)
            found = boxes.demoted(boxes.refined(kept, found))
        else:
            found = boxes.refined(boxes.suppress(found, overlap, search.most_boxes), found)
        found[:, 2:4] += found[:, :2]
        found[:, :4] = np.rint(found[:, :4])
        found[:, 2:4] = np.maximum(found[:, 2:4] - found[:, :2], 1)
        return found

    def export(self) -> dict[str, Any]:
        return {
            "templates": [template.export() for template in self.finder.templates],
            "correction": dict(vars(self.finder.correction)),
            "look": self.finder.look,
            "rescorer": dict(vars(self.rescorer)),
            "offset": self.offset,
        }

    @classmethod
    def restore(cls, state: SavedState) -> Self:
        templates = list(map(Template.restore, parts_of(state, "templates")))
        correction = Correction.restore(SavedState(state.value("correction", dict)))
        look: Any = state.value("look", (np.ndarray, Backbone))
        if isinstance(look, Backbone):
            width = vars(look).get("n_features_out_", 0)
        else:
            look, width = state.array("look", (3, patches.LEVELS - 1)), patches.COLORS
        widths = correction.coef.shape[1], width
        rescorer = Rescorer.restore(SavedState(state.value("rescorer", dict)), widths)
        state.require(
            np.isfinite(offset := state.value("offset", float)), "an offset is not finite"
        )
        return cls(Finder(templates, correction, look), rescorer, offset)


def parts_of(state: SavedState, key: str) -> list[SavedState]:
    parts = state.value(key, list)
    state.require(parts and all(isinstance(part, dict) for part in parts), f"{key} is damaged")
    return list(map(SavedState, parts))


def train_cascade(
    scenes: Scenes, held_out: np.ndarray, settings: Settings, network: Backbone | None
) -> tuple[Cascade, list[np.ndarray]]:
    """Also returns its boxes in the `held_out` images, which the SVM then learns from too."""
    templates = train_templates(scenes, settings)
    correction = Correction.learned(scenes, settings.mirror)
    finder = Finder(templates, correction, network or _color_cuts(scenes, correction))
    rows = finder.rows(scenes, 1, settings.mirror)
    cascade = Cascade(finder, Rescorer.learned(rows, scenes.owner.n_jobs))
    if not len(held_out):
        return cascade, []
    unseen = dataclasses.replace(scenes, places=held_out)
    found = unseen.map(lambda _, scene: cascade.find(scene, Search()), held_out.tolist(), "scoring")
    if len(unseen.all_objects()):
        share = len(held_out) / len(scenes.places)
        cascade.rescorer.refit(rows, finder.rows(unseen, share, settings.mirror))
    return cascade, found


def _color_cuts(scenes: Scenes, correction: Correction) -> np.ndarray:
    """Levels that are equally common around the objects, whose colours may differ only a little."""

    def pixels(place: int, scene: Scene) -> np.ndarray:
        cut = patches.cut(scene, scenes.objects(place)[:10], correction.grid)
        return patches.channels(cut).reshape(-1, 3)

    places = [place for place in scenes.sample(50) if len(scenes.objects(place))]
    shares = np.arange(1, patches.LEVELS) / patches.LEVELS
    return np.quantile(np.vstack(scenes.map(pixels, places, "colours")), shares, axis=0).T.copy()
