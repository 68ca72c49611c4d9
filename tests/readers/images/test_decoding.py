import pickle
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile

import widemargin as wm
from widemargin.readers.images.decoding import (
    BrokenImageError,
    image_size,
    read_image,
    survey_images,
)
from widemargin.readers.images.folders import is_image_source, list_images

RGB = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
GREY = RGB[..., 0].copy()


def write(path, pixels=GREY, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


@pytest.mark.parametrize("ending", ["png", "PPM", "bmp", "Tif", "webp"])
def test_lossless_formats_give_back_the_pixels(tmp_path, ending):
    path = write(tmp_path / f"a.{ending}", RGB, lossless=True)
    np.testing.assert_array_equal(read_image(path), RGB)
    assert abs(read_image(path, color=False) - RGB @ [0.299, 0.587, 0.114]).max() < 0.51


@pytest.mark.parametrize("ending", ["png", "pgm", "tif"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, ending):
    for levels in (GREY, GREY // 255):
        kind = np.int32 if ending == "pgm" else np.uint16  # all that Pillow 10 writes as 16-bit PGM
        path = write(tmp_path / f"a.{ending}", levels.astype(kind) * 257)
        np.testing.assert_array_equal(read_image(path), levels)


def test_arrays_of_any_type_read_alike():
    forms = [GREY / 255, GREY.astype(np.float32), GREY.astype(int), GREY.astype(">u2") * 257]
    for form in [*forms, GREY[..., None], GREY.tolist(), np.asfortranarray(GREY)]:
        np.testing.assert_array_equal(read_image(form), GREY)
    with pytest.warns(UserWarning, match="no brightness scale"):
        stretched = read_image((GREY - GREY.mean()) / GREY.std())
    assert abs(stretched.astype(int) - GREY).max() <= 2
    assert GREY.flags.writeable
    with pytest.raises(wm.InputError, match="NaN"):
        read_image(np.full((3, 3), np.nan))
    with pytest.raises(wm.InputError, match=r"shape \(3, 12, 20\)"):
        read_image(RGB.transpose(2, 0, 1))


def test_transparency_palettes_and_cmyk(tmp_path):
    alpha = np.where(GREY > 128, 255, 0).astype(np.uint8)
    for pixels in (RGB, GREY):
        expected = pixels.copy()
        expected[alpha == 0] = 255
        path = write(tmp_path / "a.png", np.dstack([pixels, alpha]))
        np.testing.assert_array_equal(read_image(path), expected)
    palette = Image.fromarray(RGB).quantize(256)
    palette.save(tmp_path / "p.png", transparency=palette.getpixel((0, 0)))
    assert read_image(tmp_path / "p.png")[0, 0].tolist() == [255] * 3
    np.testing.assert_array_equal(
        read_image(tmp_path / "p.png")[1:], palette.convert("RGB").crop((0, 1, 20, 12))
    )
    Image.new("RGB", (8, 8), (200, 30, 90)).convert("CMYK").save(tmp_path / "c.jpg")
    np.testing.assert_allclose(read_image(tmp_path / "c.jpg")[4, 4], (200, 30, 90), atol=3)


@pytest.mark.parametrize("ending", ["png", "tif", "webp", "jpg"])
def test_exif_rotation_is_applied_once(tmp_path, ending):
    upright = {2: RGB[:, ::-1], 3: RGB[::-1, ::-1], 6: np.rot90(RGB, -1), 8: np.rot90(RGB)}
    for orientation, expected in upright.items():
        exif = Image.Exif()
        exif[0x112] = orientation
        options = {"quality": 100, "subsampling": 0} if ending == "jpg" else {"lossless": True}
        path = write(tmp_path / f"a.{ending}", RGB, exif=exif, **options)
        np.testing.assert_allclose(read_image(path).astype(int), expected, atol=5)
        assert image_size(path) == expected.shape[:2]


def test_resizing(tmp_path):
    assert read_image(GREY, color=True, size=(5, 7)).shape == (5, 7, 3)
    assert read_image(RGB, longest=10).shape == (6, 10, 3)
    assert read_image(RGB, longest=100).shape == RGB.shape
    large = read_image(RGB, size=(900, 1500))
    from_file = read_image(write(tmp_path / "a.jpg", large, quality=95), longest=100)
    assert abs(from_file.astype(int) - read_image(large, longest=100)).mean() < 2


def test_a_broken_file_is_named(tmp_path):
    whole = write(tmp_path / "whole.png", RGB)
    (tmp_path / "cut.png").write_bytes(whole.read_bytes()[:400])
    (tmp_path / "empty.jpg").touch()
    write(tmp_path / "gif.png", format="GIF")
    names = ["cut.png", "empty.jpg", "gif.png", "gone.png"]
    facts, *errors = survey_images([tmp_path / name for name in ["whole.png", *names]], 2)
    assert facts == (12, 20, True)
    causes = ["cut short", "empty", "not JPEG", "No such file"]
    for error, name, cause in zip(errors, names, causes, strict=True):
        assert name in str(pickle.loads(pickle.dumps(error)))
        assert cause in error.reason


def test_the_pixel_limit_is_checked_before_decoding(tmp_path, monkeypatch):
    data = bytearray(write(tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", 13_000, 12_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("it was decoded"))
    with pytest.raises(BrokenImageError, match=r"a\.png.*13,000 x 12,000.*limit"):
        read_image(tmp_path / "a.png")


@pytest.mark.parametrize("ending", ["tif", "png", "jpg", "webp"])
def test_an_image_within_our_limit_is_read_without_pillows_warning(tmp_path, monkeypatch, ending):
    path = write(tmp_path / f"a.{ending}", RGB)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", GREY.size - 1)
    assert read_image(path).shape == RGB.shape  # Pillow's is a RuntimeWarning, which fails a test


def test_a_folder_of_class_folders(tmp_path):
    kept = ["b [1]/2.JPG", "b [1]/deep/1.png", "b [1]/no ending", "cafe\u0301/x y.Jpeg"]
    for name in [*kept, ".git/a.png", "b [1]/._2.JPG", "__MACOSX/b/a.png", "loose.png"]:
        write(tmp_path / name, format="PNG")
    (tmp_path / "b [1]/README").write_text("BMW photos")
    (tmp_path / "b [1]/a.gif").touch()
    (tmp_path / "b [1]/up").symlink_to(tmp_path)
    with pytest.warns(UserWarning, match="Left out 1") as caught:
        paths, labels = wm.vision.load_image_folder(tmp_path)
    assert [Path(path).relative_to(tmp_path).as_posix() for path in paths] == kept
    assert labels.tolist() == ["b [1]"] * 3 + ["caf\xe9"]
    assert len(caught) == 2
    assert list_images([tmp_path / "loose.png", tmp_path / "b [1]/deep"]).labels == [None, None]
    assert is_image_source(tmp_path / "b [1]/no ending")
    assert not is_image_source(tmp_path / "b [1]/README")


def test_folders_that_cannot_be_used(tmp_path):
    with pytest.raises(wm.InputError, match="no JPEG"):
        wm.vision.load_image_folder(tmp_path)
    with pytest.raises(wm.InputError, match="does not exist"):
        wm.vision.load_image_folder(tmp_path / "gone")
    write(tmp_path / "a.png")
    with pytest.raises(wm.InputError, match="not in class folders"):
        wm.vision.load_image_folder(tmp_path)


def test_lossy_compression_does_not_make_grey_a_colour(tmp_path):
    grey = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    paths = [write(tmp_path / "grey.webp", grey), write(tmp_path / "color.webp", RGB)]
    assert [facts.color for facts in survey_images(paths, 1)] == [False, True]
