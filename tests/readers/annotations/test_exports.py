"""The same boxes, in the layouts of the common tools."""

import json
import warnings
from pathlib import Path

import pytest
from PIL import Image

import widemargin as wm

WIDTH, HEIGHT = 80, 50
BOXES = {
    "a": [("cat", 0, 4, 30, 20), ("no", 41, 10, 39, 40)],
    "b é": [("no", 7, 3, 11, 13)],
    "c": [],
}
CLASSES = ["no", "cat"]  # YAML would read the first as False


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode(encoding))


def images(folder, size=(WIDTH, HEIGHT)):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in BOXES:
        Image.new("RGB", size).save(f"{folder}/{name}.jpg")


def voc(folder, filename="{}.jpg", edge=lambda x: x + 1, more="", **saving):
    for name, boxes in BOXES.items():
        objects = "".join(
            f"<object><name>{label}</name>{more}<part><name>head</name></part><bndbox>"
            f"<xmin>{edge(x)}</xmin><ymin>{edge(y)}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
            "</bndbox></object>"
            for label, x, y, w, h in boxes
        )
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        text = f"<annotation><filename>{filename.format(name)}</filename>{size}{objects}"
        write(f"{folder}/{name}.xml", text + "</annotation>", **saving)


def coco(path, filename="{}.jpg", **more):
    sides = {"width": WIDTH, "height": HEIGHT}
    document = {
        "images": [{"id": k, "file_name": filename.format(n)} | sides for k, n in enumerate(BOXES)],
        "categories": [{"id": 7 * k, "name": name} for k, name in enumerate([*CLASSES, "unused"])],
        "annotations": [
            {"image_id": k, "category_id": 7 * CLASSES.index(label), "bbox": box} | more
            for k, boxes in enumerate(BOXES.values())
            for label, *box in boxes
        ],
    }
    write(path, json.dumps(document))


def yolo(folder, polygons=False):
    for name, boxes in BOXES.items():
        lines = ""
        for label, x, y, w, h in boxes:
            values = (x, y, x + w, y, x + w, y + h) if polygons else (x + w / 2, y + h / 2, w, h)
            shares = [f"{value / (WIDTH, HEIGHT)[k % 2]:.6f}" for k, value in enumerate(values)]
            lines += f"{CLASSES.index(label)} {' '.join(shares)}\r\n"
        if lines:
            write(f"{folder}/{name}.txt", lines)


def table(path, header, row, empty, **saving):
    rows = [
        row.format(name=name, label=label, x=x, y=y, w=w, h=h, right=x + w, bottom=y + h)
        for name, boxes in BOXES.items()
        for label, x, y, w, h in reversed(boxes)
    ]
    write(path, "\n".join([*header, *rows, empty]), **saving)


LAYOUTS = {
    "VOC": lambda: (images("d/JPEGImages"), voc("d/Annotations")),
    "labelImg, renamed": lambda: (images("d"), voc("d", "C:\\old\\a.jpg", encoding="utf-16")),
    "CVAT YOLO": lambda: (
        images("d/obj_train_data"),
        yolo("d/obj_train_data"),
        write("d/obj_train_data/c.txt", ""),
        write("d/obj.names", "no\ncat\n"),
        write("d/train.txt", "data/obj_train_data/a.jpg\n"),
    ),
    "CVAT COCO": lambda: (images("d/images/default"), coco("d/annotations/instances_default.json")),
    "Label Studio COCO": lambda: (
        images("d/images"),
        coco("d/result.json", "..\\media\\4\\{}.jpg"),
    ),
    "Label Studio YOLO": lambda: (
        images("d/images"),
        yolo("d/labels", polygons=True),
        write("d/classes.txt", "no\ncat", "utf-8-sig"),
        write("d/notes.json", '{"categories": []}'),
    ),
    "Ultralytics": lambda: (
        images("d/images/train"),
        yolo("d/labels/train"),
        write("d/data.yaml", "path: /gone\nnames:\n  0: no\n  1: cat\n"),
    ),
    "TensorFlow CSV": lambda: (
        images("d"),
        table(
            "d/_annotations.csv",
            ["filename,width,height,class,xmin,ymin,xmax,ymax"],
            "{name}.jpg,80,50,{label},{x},{y},{right},{bottom}",
            "c.jpg,80,50,,,,,",
        ),
    ),
    "RetinaNet CSV": lambda: (
        images("d/x"),
        table("d/1.csv", [], "/gone/{name}.jpg,{x},{y},{right},{bottom},{label}", "c.jpg,,,,,"),
    ),
    "spreadsheet": lambda: (
        images("d"),
        table(
            "d/boxes.csv",
            ["My boxes", "Image;Label;X;Y;Width;Height"],
            "{name}.JPG;{label};{x},0;{y};{w};{h}",
            "c",
            encoding="utf-16",
        ),
        write("d/found.csv", "path,x,y,width,height,score,label\na.jpg,1,1,5,5,0.3,cat"),
    ),
}


def loaded(path="d", **options):
    paths, annotations = wm.vision.load_annotations(path, **options)
    return {
        Path(path).stem: list(zip(each.labels, *each.boxes.T, strict=True))
        for path, each in zip(paths, annotations, strict=True)
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_boxes(layout):
    LAYOUTS[layout]()
    with warnings.catch_warnings(action="error"):
        assert loaded() == BOXES


def test_fractions_in_voc_are_edges_and_not_pixels():
    images("d"), voc("d", edge=lambda x: x + 0.5)
    assert loaded()["b é"] == [("no", 7.5, 3.5, 10.5, 12.5)]


@pytest.mark.parametrize(
    "row",
    ['a.jpg,2,2,"1,300",9', 'a.jpg,2.0,2,"1,300",9', "a.jpg;2,0;2;1.300;9", "a.jpg;2,000;2;1300;9"],
)
def test_a_table_may_group_thousands(row):
    images("d", (1400, 20))
    write("d/1.csv", (";" if ";" in row else ",").join(["path", *"xywh"]) + "\n" + row)
    assert loaded("d/1.csv") == {"a": [("object", 2, 2, 1300, 9)]}


def test_a_table_with_other_columns_is_told_which_it_needs():
    images("d"), write("d/1.csv", "image,cx,cy,w,h\na.jpg,9,9,5,5")
    with pytest.warns(UserWarning, match="xmin,ymin"), pytest.raises(wm.InputError):
        loaded()


def test_names_match_whatever_their_spaces():
    images("d"), write("d/1.csv", "b\xa0é.jpg,1,1,5,5,big  cat\nb é.jpg,2,2,6,6,big\xa0cat")
    assert [box[0] for box in loaded("d/1.csv")["b é"]] == ["big cat"] * 2


def test_coco_boxes_may_have_captions():
    images("d"), coco("d/1.json", caption="A cat.")
    assert loaded() == BOXES


def test_a_file_or_an_inner_folder_may_be_named():
    LAYOUTS["CVAT COCO"]()
    assert loaded("d/annotations/instances_default.json") == BOXES
    images("y/images/val"), yolo("y/labels/val"), write("y/data.yaml", "names: [no, cat]")
    assert loaded("y/images/val") == loaded("y/data.yaml") == BOXES


@pytest.mark.parametrize(
    "make",
    [
        lambda part: (images(f"d/{part}"), coco(f"d/{part}/_annotations.coco.json")),
        lambda part: (images(f"d/{part}2017"), coco(f"d/annotations/instances_{part}2017.json")),
        lambda part: (images(f"d/{part}/images"), yolo(f"d/{part}/labels")),
        lambda part: (images(f"d/images/{part}"), yolo(f"d/labels/{part}")),
    ],
)
def test_parts_stay_apart_though_their_images_share_names(make):
    make("train"), make("val")
    for part, folder in (("train", "train"), ("test", "val")):
        paths, annotations = wm.vision.load_annotations("d", part=part)
        assert all(folder in path for path in paths)
        assert [len(each.boxes) for each in annotations] == [2, 1, 0]


def test_a_table_may_point_at_images_elsewhere():
    images("far/away"), write("d/e/1.csv", f"{Path('far/away/a.jpg').resolve()},0,4,30,24,cat")
    assert loaded("d/e/1.csv") == {"a": BOXES["a"][:1]}


def test_lists_make_parts_too():
    LAYOUTS["VOC"]()
    write("d/ImageSets/Main/train.txt", "a\nc\n"), write("d/ImageSets/Main/test.txt", "b é\n")
    assert (list(loaded()), list(loaded(part="test"))) == (["a", "c"], ["b é"])


def test_difficult_and_crowd_are_kept():
    images("v"), voc("v", more="<difficult>1</difficult>"), images("c"), coco("c/1.json", iscrowd=1)
    assert wm.vision.load_annotations("v")[1][0].difficult.all()
    assert wm.vision.load_annotations("c")[1][0].crowd.all()


def test_boxes_follow_images_that_were_resized():
    images("d", (2 * WIDTH, 2 * HEIGHT)), voc("d")
    with pytest.warns(UserWarning, match="scaled to fit"):
        assert loaded()["b é"] == [("no", 14, 6, 22, 26)]


def test_what_cannot_be_used_is_named_and_skipped():
    images("d"), yolo("d"), write("d/classes.txt", "no\ncat"), write("d/gone.txt", "0 .5 .5 .1 .1")
    write("d/c.txt", "0 .5 .5 0 .1\n2 .5 .5 .1 .1\n0 40 25 9 9\n0 1.3 .5 .1 .1\n0 .5")
    write("d/broken.jpg", "text")
    with pytest.warns(UserWarning, match="Skipped") as caught:
        assert loaded() == BOXES
    said = " ".join(str(each.message) for each in caught)
    for cause in ("line 1: the box has no area", "class 2", "shares", "outside", "line 5"):
        assert cause in said
    assert "gone is missing" in said
    assert "broken.jpg" in said


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: None, "has no annotations"),
        (lambda: write("d/1.json", '{"images": [{"file_name": '), "not valid JSON"),
        (lambda: write("d/1.json", '{"annotations": [], "file_name": 1}'), "'images' is missing"),
        (lambda: coco("d/1.json", "other{}.jpg"), "othera.jpg is missing"),
        (lambda: (images("d", (HEIGHT, WIDTH)), voc("d")), "turned on its side"),
        (
            lambda: (
                images("d/1"),
                images("d/2"),
                [p.unlink() for p in Path("d").glob("*.jpg")],
                voc("d"),
            ),
            "could be",
        ),
    ],
)
def test_an_export_of_no_use_is_refused(make, cause):
    images("d"), make()
    with pytest.raises(wm.InputError, match=cause):
        loaded()
