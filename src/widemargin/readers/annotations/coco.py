"""COCO: one JSON file of images, categories and annotations. A box is x, y, width and height."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from widemargin.readers.annotations.entries import Box, Entry, number, read_text, stated_size
from widemargin.runtime.errors import InputError


def read(files: Sequence[Path], skipped: list[str]) -> Iterator[Entry]:
    for file in (file for file in files if file.suffix.lower() == ".json"):
        text = read_text(file)
        if '"file_name"' not in text or ('"caption"' in text and '"bbox"' not in text):
            continue
        try:
            document = json.loads(text)
            if "annotations" in document:
                yield from _entries(file, document, skipped)
        except json.JSONDecodeError as error:
            raise InputError(f"{file} is not valid JSON ({error}). Export it again.") from error
        except (KeyError, TypeError, AttributeError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{file} is not laid out as COCO: {cause}.") from error


def _entries(file: Path, document: Any, skipped: list[str]) -> Iterator[Entry]:
    labels = {str(each["id"]): str(each["name"]) for each in document.get("categories") or ()}
    entries = {
        str(image["id"]): Entry(
            file, [str(image["file_name"])], [], stated_size(*map(image.get, ("height", "width")))
        )
        for image in document["images"]
    }
    for count, each in enumerate(document["annotations"], 1):
        place = f"{file}, annotation {each.get('id', count)}"
        image, category = str(each["image_id"]), str(each["category_id"])
        if image not in entries:
            skipped.append(f"{place}: the file lists no image with the id {image}")
        elif len(each.get("bbox") or ()) != 4:
            skipped.append(f"{place}: it has no bbox of four numbers")
        else:
            x, y, width, height = map(number, each["bbox"])
            label, is_crowd = labels.get(category, category), number(each.get("iscrowd")) > 0
            place += f" of {entries[image].names[0]}"
            entries[image].boxes.append(Box(place, label, x, y, width, height, crowd=is_crowd))
    yield from entries.values()
