import numpy as np
import pytest

from widemargin.vision import Annotation
from widemargin.vision.detection.scoring import score_class


@pytest.mark.parametrize("seed", range(4))
def test_ap_is_that_of_pycocotools(seed):
    """With crowds, ties, empty images, and more boxes than count."""
    COCO = pytest.importorskip("pycocotools.coco").COCO
    COCOeval = pytest.importorskip("pycocotools.cocoeval").COCOeval
    random, truths, found = np.random.default_rng(seed), [], {}
    for image in range(12):
        true = random.integers([0, 0, 8, 8], [30, 30, 24, 24], (image % 6, 4))
        truths.append(Annotation(true, crowd=random.random(len(true)) < 0.2))
        near = true.repeat(3, axis=0) + random.integers(-2, 3, (3 * len(true), 4))
        rows = np.vstack([near, random.integers(1, 40, (130 if image == 5 else 2, 4))])
        found[image] = np.column_stack([rows, np.sort(random.random(len(rows)).round(1))[::-1]])
    objects = [
        {"image_id": image, "category_id": 1, "bbox": list(box), "area": 1, "iscrowd": crowd}
        for image, each in enumerate(truths)
        for box, crowd in zip(each.boxes, each.crowd, strict=True)
    ]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in found],
        "categories": [{"id": 1}],
        "annotations": [each | {"id": k} for k, each in enumerate(objects, 1)],
    }
    coco.createIndex()
    rows = [[image, *box, 1] for image in found for box in found[image]]
    oracle = COCOeval(coco, coco.loadRes(np.array(rows)), "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    score = score_class(found, truths)
    assert (score.ap, score.ap50) == pytest.approx(oracle.stats[:2], abs=1e-12)


def test_a_difficult_object_is_neither_missed_nor_a_false_alarm():
    truth = Annotation([(0, 0, 9, 9), (20, 0, 9, 9), (40, 0, 9, 9)], difficult=[0, 1, 1])
    found = np.array([(20, 0, 9, 9, 0.9), (0, 0, 9, 9, 0.6), (60, 0, 9, 9, 0.2)])
    score = score_class({0: found}, [truth])
    assert (score.ap, score.at(0), score.at(0.3)) == (1, (0.5, 1), (1, 1))
    assert 0.3 < score.best_threshold() < 0.5
