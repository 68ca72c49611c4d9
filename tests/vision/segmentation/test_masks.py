"""Masks, their folders and their names, in the forms that people save them in."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import widemargin as wm
from tests.vision.segmentation.fields import NAMES, PAINTS, fields, indexed, write
from widemargin.readers.images.brightness import Brightness
from widemargin.vision.segmentation.legend import make_legend, match_legend
from widemargin.vision.segmentation.mask_folders import read_mask_folder
from widemargin.vision.segmentation.masked_images import MaskedImages

IMAGES, MASKS = fields(4, by_color=True)
UNPAINTED = np.indices(MASKS[0].shape)[0] < 9
VOC = np.vstack([PAINTS, np.zeros((252, 3)), [(224, 224, 192)]])


@pytest.fixture(autouse=True)
def _in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(masks, names=None, unlabelled=None, images=IMAGES):
    data = MaskedImages.of(images, masks, Brightness(), 1)
    legend = make_legend(data.inventory, names, unlabelled)
    legend = data.without_canvas(legend) if unlabelled is None else legend
    return legend, np.array([data.codes(at, legend) for at in range(len(data))])


def saved(masks, ending="png"):
    write("data", IMAGES, masks, mask="masks/{}." + ending)
    return read_mask_folder("data").masks


def own_palette(mask):
    """As a program that shrinks files leaves it."""
    order = np.random.default_rng(int(mask.argmax())).permutation(3)
    return indexed(np.argsort(order)[mask], PAINTS[order])


def with_alpha(mask, is_clear, alpha=255):
    return np.dstack([PAINTS[mask], np.where(is_clear, 0, alpha).astype(np.uint8)])


def clear_index(mask):
    image = indexed(np.where(UNPAINTED, 3, mask), [*PAINTS, (0, 0, 0)])
    image.info["transparency"] = 3
    return image


WHOLE = {
    "grey": lambda mask: mask,
    "grey as RGB": lambda mask: np.dstack([mask] * 3),
    "spread greys": lambda mask: np.array([0, 128, 255], np.uint8)[mask],
    "16 bits": lambda mask: mask.astype(np.uint16) * 1000,
    "colour": lambda mask: PAINTS[mask],
    "opaque": lambda mask: with_alpha(mask, np.zeros_like(UNPAINTED)),
    "indexed": indexed,
    "black palette": lambda mask: indexed(mask, np.zeros((3, 3))),
    "own palettes": own_palette,
    "own colours": lambda mask: indexed(
        mask, np.roll(PAINTS, mask.argmax(), 0) // 2 + mask.argmax() % 99
    ),
}
PARTLY = {
    "255": lambda mask: np.where(UNPAINTED, 255, mask).astype(np.uint8),
    "from 1": lambda mask: np.where(UNPAINTED, 255, mask + 1).astype(np.uint8),
    "VOC": lambda mask: indexed(np.where(UNPAINTED, 255, mask), VOC),
    "VOC in colour": lambda mask: VOC.astype(np.uint8)[np.where(UNPAINTED, 255, mask)],
    "transparent": lambda mask: with_alpha(mask, UNPAINTED),
    "translucent paint": lambda mask: with_alpha(mask, UNPAINTED, 100),
    "transparent index": clear_index,
}


@pytest.mark.parametrize("form", WHOLE)
def test_every_form_gives_the_same_classes(form):
    assert_array_equal(read(saved(map(WHOLE[form], MASKS)))[1], MASKS)


@pytest.mark.parametrize("form", PARTLY)
def test_what_is_not_painted_is_ignored(form):
    found = read(saved(map(PARTLY[form], MASKS)))[1]
    assert_array_equal(found, np.where(UNPAINTED, -1, np.array(MASKS, int)))


@pytest.mark.parametrize("mark", [-1, np.nan])
def test_arrays_mark_what_is_not_painted(mark):
    legend, found = read([np.where(UNPAINTED, mark, mask.astype(float)) for mask in MASKS])
    assert legend.classes.tolist() == [0, 1, 2]
    assert_array_equal(found < 0, [UNPAINTED] * 4)


@pytest.mark.parametrize(
    "form",
    [
        lambda plant: plant,
        lambda plant: plant * np.uint8(255),
        lambda plant: indexed(plant, [(0, 0, 0), (255, 255, 255)]),
        lambda plant: with_alpha(np.ones_like(MASKS[0]), ~plant),
    ],
)
def test_one_class_and_its_background(form):
    plants = np.array(MASKS) > 0
    assert_array_equal(read(saved(map(form, plants)))[1], plants)


@pytest.mark.parametrize("form", ["colour", "spread greys"])
def test_jpeg_and_smooth_edges_add_no_classes(form):
    clean = [Image.fromarray(WHOLE[form](mask)) for mask in MASKS]
    smooth = [each.resize((99, 77)).resize(each.size, Image.Resampling.BILINEAR) for each in clean]
    for masks in (saved(clean, "jpg"), smooth):
        legend, found = read(masks)
        assert legend.classes.tolist() == read(clean)[0].classes.tolist()
        assert np.mean(found == MASKS) > 0.97


def test_numbers_that_jpeg_has_blurred_are_refused():
    with pytest.raises(wm.InputError, match="Save the masks as PNG"):
        read(saved(MASKS, "jpg"))


def test_strokes_leave_the_rest_unpainted():
    rows = np.indices(UNPAINTED.shape)[0]
    strokes = [np.where(rows % 11 == 0, mask + 1, 0) for mask in MASKS]
    with pytest.warns(UserWarning, match="0 is taken as not painted"):
        legend, found = read(strokes)
    assert legend.classes.tolist() == [1, 2, 3]
    assert_array_equal(found, np.array(strokes, int) - 1)
    assert read(strokes, unlabelled=[""])[0].classes.tolist() == [0, 1, 2, 3]


def numbered(count):
    return np.indices(UNPAINTED.shape)[1] * (count + 1) // 64


@pytest.mark.parametrize(
    ("names", "classes"),
    [(None, [0, 1]), (["person"], ["background", "person"]), (["a", "b"], ["a", "b"])],
)
def test_values_that_number_objects_are_one_class(names, classes):
    masks = [np.where(UNPAINTED, 255, numbered(count)) for count in (1, 2, 3, 4, 9)]
    images = [PAINTS[np.sign(mask)] for mask in masks]
    model = wm.vision.Segmenter("color", class_names=names)
    with pytest.warns(UserWarning, match="number the objects"):
        assert model.fit(images[:4], masks[:4]).classes_.tolist() == classes
    assert model.score(images[4:], masks[4:]) == 1


def test_values_that_count_up_are_classes_if_they_are_named_or_differ_in_colour():
    masks, model = [numbered(count) for count in (1, 2, 3, 3)], wm.vision.Segmenter("color")
    assert len(model.fit([np.uint8(60 * mask) for mask in masks], masks).classes_) == 4
    model.set_params(class_names=list("abcd"))
    assert len(model.fit([PAINTS[np.sign(mask)] for mask in masks], masks).classes_) == 4


def test_a_mask_of_another_size():
    doubled = [mask.repeat(2, 0).repeat(2, 1) for mask in MASKS]
    with pytest.warns(UserWarning, match="Stretched 4"):
        assert_array_equal(read(doubled)[1], MASKS)
    with pytest.raises(wm.InputError, match=r"48 x 64 pixels.*EXIF"):
        read([mask.T for mask in MASKS])


def test_a_broken_file_is_named_and_skipped():
    paths = saved(MASKS)
    Path(paths[1]).write_bytes(Path(paths[1]).read_bytes()[:60])
    with pytest.warns(UserWarning, match=r"Skipped data.masks.1\.png"):
        assert_array_equal(read(paths)[1], np.delete(MASKS, 1, axis=0))


@pytest.mark.parametrize(
    ("trained", "tested"),
    [
        ("grey", "indexed"),
        ("indexed", "grey"),
        ("indexed", "colour"),
        ("colour", "own palettes"),
        ("grey", "VOC"),
        ("colour", "transparent"),
    ],
)
def test_other_masks_may_be_saved_in_another_way(trained, tested):
    forms = WHOLE | PARTLY
    data = MaskedImages.of(IMAGES, list(map(forms[tested], MASKS)), Brightness(), 1)
    legend = match_legend(read(list(map(forms[trained], MASKS)))[0], data.inventory, None, {})
    is_ignored = UNPAINTED & (tested in PARTLY)
    assert_array_equal(data.codes(0, legend), np.where(is_ignored, -1, MASKS[0].astype(int)))


def test_values_that_the_model_does_not_know():
    def matched(trained, tested, **renames):
        data = MaskedImages.of(IMAGES[:1], [tested], Brightness(), 1)
        return data.codes(0, match_legend(read(trained)[0], data.inventory, None, renames))

    plants = np.array(MASKS) > 0
    assert_array_equal(matched(plants, plants[0] * 255), plants[0])
    with pytest.warns(UserWarning, match="does not know 2"):
        assert_array_equal(matched(plants, MASKS[0]), MASKS[0])
    with pytest.raises(wm.InputError, match="Say which is which"):
        matched(MASKS, PAINTS[MASKS[0]])
    assert_array_equal(
        matched(MASKS, PAINTS[MASKS[0]], **{"#ff0000": "2", "#00ff00": "1"}), MASKS[0]
    )


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.jpg", "masks/{}_mask.png"),
        ("images/{}.jpg", "masks/{}.jpg.png"),
        ("img/img_{}.png", "ann/mask_{}.png"),
        ("PNGImages/Fudan{}.png", "PedMasks/Fudan{}_mask.png"),
        ("images/{}_leftImg8bit.png", "labels/{}_gtFine_labelIds.png"),
        ("images/{}/frame.png", "masks/{}/frame.png"),
        ("{}/images/frame.png", "{}/masks/frame.png"),
        ("p{}.png", "p{}_mask.png"),
    ],
)
def test_masks_find_their_images(image, mask):
    write("data", IMAGES, MASKS, image, mask)
    found = read_mask_folder("data")
    for paths, pattern in zip(found, (image, mask), strict=False):
        assert list(map(Path, paths)) == [Path("data", pattern.format(n)) for n in range(4)]


def test_an_export_with_spare_files():
    for folder in ("SegmentationClass", "SegmentationObject"):
        write("data", IMAGES, MASKS, "JPEGImages/{}.jpg", folder + "/{}.png")
    Image.fromarray(IMAGES[0]).save("data/JPEGImages/9.jpg")
    with pytest.warns(UserWarning, match=r"1 image\(s\) with no mask"):
        assert {Path(path).parent.name for path in read_mask_folder("data").masks} == {
            "SegmentationClass"
        }
    write("data", IMAGES, MASKS, "JPEGImages/{}.jpg", "masks/{}.png")
    with (
        pytest.raises(wm.InputError, match="several masks"),
        pytest.warns(UserWarning, match="no mask"),
    ):
        read_mask_folder("data")


@pytest.mark.parametrize("layout", ["{part}/{kind}/", "{kind}/{part}/", "{part}_{kind}/"])
def test_parts_are_kept_apart(layout):
    for part in ("train", "val", "test"):
        homes = (layout.format(part=part, kind=kind) + "{}.png" for kind in ("images", "masks"))
        write("data", IMAGES, MASKS, *homes)
    for held_out, part in enumerate(("train", "test")):
        found = read_mask_folder("data", held_out)
        assert [part in path for path in found.images + found.masks] == [True] * 8


@pytest.mark.parametrize(
    ("name", "text", "form"),
    [
        ("classes.txt", "soil\r\ncrop\r\nweed\r\n", "grey"),
        ("classes.txt", "soil\ncrop\nweed", "spread greys"),
        ("classes.txt", "2 weed\n1 crop\n0 soil", "grey"),
        ("masks/_classes.csv", "Pixel Value, Class\n0, soil\n1, crop\n2, weed", "grey"),
        ("class_dict.csv", "\ufeffname;r;g;b\nweed;255;0;0\nsoil;0;0;0\ncrop;0;255;0", "colour"),
        ("classes.csv", "#000000,soil\n#00FF00,crop\n#ff0000,weed", "indexed"),
        (
            "labelmap.txt",
            "# label:color_rgb:parts:actions\nsoil:0,0,0::\ncrop:0,255,0::\nweed:255,0,0::",
            "colour",
        ),
        ("label_colors.txt", "0 0 0\tsoil\n0 255 0\tcrop\n255 0 0\tweed", "colour"),
        ("classes.csv", "b,g,r,name\n0.0,0.0,255.0,weed\n0,0,0,soil\n0,255,0,crop", "colour"),
        ("classes.json", '{"soil": 0, "crop": 1, "weed": 2}', "grey"),
    ],
)
def test_names_of_classes(name, text, form):
    paths = saved(map(WHOLE[form], MASKS))
    Path("data", name).write_bytes(text.encode())
    assert read(paths, read_mask_folder("data").class_names)[0].classes.tolist() == NAMES
