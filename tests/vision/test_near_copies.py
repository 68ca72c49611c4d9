import io

import numpy as np
import pytest
from PIL import Image

from widemargin.readers.images.brightness import Brightness
from widemargin.vision.near_copies import find_near_copies


def photos(count, grain, seed=0):
    random = np.random.default_rng(seed)
    cells = random.integers(0, 256, (count, grain, grain, 3), np.uint8)
    return [Image.fromarray(each).resize((90, 70), Image.BICUBIC) for each in cells]


def saved_again(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=40)
    return Image.open(file).copy()


CHANGES = {
    "the same": lambda image: image,
    "saved again": saved_again,
    "resized": lambda image: image.resize((50, 39)),
    "cropped": lambda image: image.crop((5, 1, 88, 66)),
    "mirrored": lambda image: image.transpose(Image.FLIP_LEFT_RIGHT),
    "turned": lambda image: image.crop((2, 1, 88, 68)).transpose(Image.ROTATE_90),
    "all three, and grey": lambda image: saved_again(
        image.crop((0, 4, 85, 70)).resize((200, 150)).convert("L")
    ),
}


@pytest.mark.parametrize("grain", [6, 24])
@pytest.mark.parametrize("change", CHANGES)
def test_each_photo_is_matched_with_its_copy_alone(change, grain):
    originals = photos(40, grain)
    copies = find_near_copies([*originals, *map(CHANGES[change], originals)], Brightness(), 2)
    assert copies[:40].tolist() == copies[40:].tolist()
    assert len(set(copies)) == 40


def test_many_copies_of_a_photo_are_one_group():
    crops = [image.crop((i % 6, i // 6, 84, 64)) for image in photos(4, 8) for i in range(30)]
    copies = find_near_copies(crops, Brightness(), 1).reshape(4, 30)
    assert (copies == copies[:, :1]).all()
    assert len(set(copies[:, 0])) == 4


def test_one_outline_with_other_detail_is_no_copy():
    outline = np.asarray(photos(1, 3)[0], float)
    images = [np.uint8(0.7 * outline + 0.3 * np.asarray(each)) for each in photos(30, 16, seed=1)]
    assert find_near_copies(images, Brightness(), 1) is None


def test_blank_images_are_no_copies():
    assert find_near_copies([np.full((9, 9), 7, np.uint8)] * 3, Brightness(), 1) is None
