"""A segmenter's training and its scores, in words. It imports nothing for drawing."""

from collections.abc import Sequence

import numpy as np

from widemargin.report.wording import classes_text
from widemargin.runtime.words import counted, names_text
from widemargin.vision.segmentation import scores
from widemargin.vision.segmentation.legend import IGNORED, Legend
from widemargin.vision.segmentation.masked_images import MaskedImages
from widemargin.vision.segmentation.sampling import FOLDS
from widemargin.vision.segmentation.segmenter import HeldOut, Segmenter

Facts = list[tuple[str, str]]

_MEANINGS = {
    "color": "each pixel's own, which is quick enough for video",
    "texture": "filters of several scales",
    "context": "filters of several scales, in two passes",
}
_LEAST_GAIN = 0.1  # of the way from the baseline to a faultless score
_HARDLY_FOUND = 0.1


def model_facts(model: Segmenter) -> Facts:
    shrunk = f", on images shrunk to {model.scale_:.0%}"
    shrunk *= model.scale_ < 1 and model.features_ != "color"
    tried = ", ".join(f"{name} {score:.3f}" for name, score in model.scores_.items())
    return [
        ("Features", f"{model.features_}: {_MEANINGS[model.features_]}{shrunk}"),
        ("Tried", f"{tried} (held-out mean IoU)"),
    ]


def data_facts(name: str, part: str, data: MaskedImages, legend: Legend, total: int) -> Facts:
    """`total` counts the images, of which `data` may be a sample."""
    sample = f", of which {len(data):,} were used" * (len(data) < total)
    facts = [
        ("Data", f"{name}{f' ({part})' * bool(part)}: {counted(total, 'image')} with masks{sample}")
    ]
    if (is_ignored := legend.codes == IGNORED).any():
        values = ", ".join(np.array(legend.texts)[is_ignored])
        share = data.inventory.counts[is_ignored].sum() / data.inventory.counts.sum()
        facts.append(("Ignored", f"{values} ({share:.1%} of the pixels)"))
    return facts


def training_facts(name: str, part: str, model: Segmenter, held: HeldOut) -> Facts:
    shares = model.class_count_ / model.class_count_.sum()
    classes = [f"{a} ({b:.1%})" for a, b in zip(model.classes_.tolist(), shares, strict=True)]
    by_class = [f"{a} {b:.3f}" for a, b in zip(model.classes_.tolist(), model.iou_, strict=True)]
    return [
        *data_facts(name, part, held.data, model._legend, held.n_given),
        ("Classes", classes_text(classes)),
        ("Model", "Segmenter"),
        *model_facts(model),
        ("Score", f"mean IoU {scores.mean_iou(model.confusion_):.3f}, {method_text(held)}"),
        ("By class", names_text(by_class, most=24)),
        ("Baseline", f"mean IoU {scores.baseline_iou(model.confusion_):.3f}, without any model"),
    ]


def method_text(held: HeldOut) -> str:
    if not held.models:
        return "on held-out parts of the same images, so expect less on new ones"
    copies = f"; {counted(held.n_copies, 'copy', 'copies')} kept with the originals"
    folds = min(FOLDS, len(held.data) - held.n_copies)
    return f"on held-out images, in {folds} folds{copies * bool(held.n_copies)}"


def doubts(labels: Sequence[str], confusion: np.ndarray) -> list[str]:
    """What a user must know before relying on a model with these held-out scores."""
    score, baseline = scores.mean_iou(confusion), scores.baseline_iou(confusion)
    pairs = zip(labels, scores.iou_of(confusion), strict=True)
    weak = [repr(label) for label, iou in pairs if iou < _HARDLY_FOUND]
    if score < baseline + _LEAST_GAIN * (1 - baseline):
        return [
            f"this model is of no use: its mean IoU is {score:.3f}, where guessing gives "
            f"{baseline:.3f}. Check that each mask belongs to its image. If a value only marks "
            "what was not painted, name it with `unlabelled`."
        ]
    advice = f"the model hardly finds {names_text(weak)}. Paint more examples, in more images."
    return [advice] * bool(weak)


def figures(labels: Sequence[str], confusion: np.ndarray) -> dict[str, object]:
    """As `--json` gives them."""
    return {
        "mean_iou": scores.mean_iou(confusion),
        "iou": dict(zip(labels, scores.iou_of(confusion).tolist(), strict=True)),
        "accuracy": confusion.trace() / confusion.sum(),
        "baseline": scores.baseline_iou(confusion),
        "labels": list(labels),
        "confusion": confusion.round().astype(np.int64),
    }


def class_rows(
    labels: Sequence[str], confusion: np.ndarray
) -> list[tuple[str, float, float, float, float]]:
    """Each class with its share of the pixels, its IoU, its recall and its precision."""
    truths, answers, right = confusion.sum(axis=1), confusion.sum(axis=0), confusion.diagonal()
    with np.errstate(invalid="ignore"):
        columns = truths / truths.sum(), scores.iou_of(confusion), right / truths, right / answers
    return list(zip(labels, *(column.tolist() for column in columns), strict=True))
