"""Pascal VOC: an XML file for each image. Pixels count from 1, and both corners are in the box."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from widemargin.readers.annotations.entries import Box, Entry, number, read_text, stated_size


def read(files: Sequence[Path], skipped: list[str]) -> Iterator[Entry]:
    for file in (file for file in files if file.suffix.lower() == ".xml"):
        try:
            root = ElementTree.fromstring(read_text(file).strip())
        except ElementTree.ParseError as error:
            skipped.append(f"{file}: it is not well-formed XML ({error})")
            continue
        if root.tag == "annotation":
            objects = enumerate(root.findall("object"), 1)
            yield Entry(
                file,
                # Files get renamed in pairs, and the name inside then goes stale.
                [file.name, (root.findtext("filename") or "").strip()],
                [_box(f"{file}, object {place}", each) for place, each in objects],
                stated_size(root.findtext("size/height"), root.findtext("size/width")),
            )


def _box(place: str, element: ElementTree.Element) -> Box:
    corners = [number(element.findtext(f"bndbox/{k}")) for k in ("xmin", "ymin", "xmax", "ymax")]
    left, top, right, bottom = corners
    # Fractions and zeros are the edges of pixels, as CVAT writes them.
    if left < right and top < bottom and all(corner.is_integer() for corner in corners):
        left, top = left - (left > 0), top - (top > 0)
    label = element.findtext("name") or ""
    is_difficult = number(element.findtext("difficult")) > 0
    return Box(place, label, left, top, right - left, bottom - top, is_difficult)
