import base64
import csv
import io
import re
import sys
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from PIL import Image

from widemargin.diagnostics.evidence import Evidence
from widemargin.diagnostics.findings import find
from widemargin.report import page, runs

LABELS = ["<script>alert(1)</script>", r"$\frac{$ and $5", "_猫\x07"]
COLUMNS = ["</svg><img src=x>", "$a$ {{ 7*7 }}"]
QUICK = "--model logistic -C 1 --cv 2"


class Page(HTMLParser):
    """The texts inside each section and inside charts, and every tag with its attributes."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.sections, self.drawn, self._place = [], {"": []}, [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "section":
            self._place = dict(attributes)["id"]
            self.sections[self._place] = []

    def handle_data(self, data):
        if data.strip() and self.lasttag != "style":
            (self.drawn if self.lasttag == "text" else self.sections[self._place]).append(data)

    def text(self, section):
        return " ".join(" ".join(self.sections[section]).split())


def read(path="r.html"):
    return Page(Path(path).read_text("utf-8"))


def write(name, header, rows):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


@pytest.fixture
def run(tmp_path, monkeypatch, command):
    """In data.csv one column tells the class, one is noise, and line 9 is mislabelled."""
    monkeypatch.chdir(tmp_path)
    for module in ("importance", "reasons", "responses"):  # however busy the machine
        monkeypatch.setattr(f"widemargin.diagnostics.{module}.clock", lambda: 0)
    noise = np.random.default_rng(0).normal(size=(90, 2)).round(3)
    rows = [[10 * (i % 3) + noise[i, 0], noise[i, 1], LABELS[i % 3]] for i in range(90)]
    rows[7] = [21.125, 0.5, LABELS[0]]
    write("data.csv", [*COLUMNS, "y"], rows)

    return command


def test_the_page_is_inert_and_shows_the_planted_facts_as_text(run):
    with matplotlib.rc_context({"text.usetex": True, "svg.image_inline": False}):
        before = dict.copy(matplotlib.rcParams)
        printed = run("train data.csv --model logistic --cv 2 --report r.html")
        assert dict.copy(matplotlib.rcParams) == before
    assert "Glyph" not in printed.err
    shown = read()
    assert not {"script", "img", "iframe", "a"} & {tag for tag, _ in shown.tags}
    links = [v for _, more in shown.tags for k, v in more.items() if k in ("src", "href")]
    assert all(link.startswith(("data:", "#")) for link in links)
    assert not re.search(r"https?:|url\((?!#)", Path("r.html").read_text("utf-8"))
    assert any("default-src 'none'" in more.get("content", "") for _, more in shown.tags)
    ids = [more["id"] for _, more in shown.tags if "id" in more]
    assert len(ids) == len(set(ids))

    assert {LABELS[1], r"_猫\x07", *COLUMNS} <= set(shown.drawn)
    assert LABELS[0] in shown.sections["classes"]
    assert shown.drawn.index(COLUMNS[0]) < shown.drawn.index(COLUMNS[1])
    assert re.search(rf" 9 {re.escape(LABELS[0])} _猫\\x07 \S+% 21.125 0.5", shown.text("mistakes"))
    assert "tuning" in shown.sections


def test_training_scores_are_out_of_fold_and_the_model_is_the_same(run):
    random = np.random.default_rng(0)
    write("noise.csv", "aby", zip(*random.normal(size=(2, 200)), "ab" * 100, strict=True))
    memorise = "train noise.csv --model knn --param n_neighbors=1 --cv 2"
    run(f"{memorise} --report r.html -o with.wm")
    run(f"{memorise} -o without.wm")
    assert Path("with.wm").read_bytes() == Path("without.wm").read_bytes()
    assert 35 < float(re.search(r"right on ([\d.]+)%", read().text(""))[1]) < 65
    run("evaluate with.wm noise.csv --report r.html")
    assert "right on 100% of 200 rows" in read().text("")


def test_costs_actions_unseen_labels_and_gaps_agree_with_the_printed_figures(run):
    run(f"train data.csv {QUICK}")
    prices = [[label, *(4 * (label != each) for each in LABELS), 0.75] for label in LABELS]
    write("costs.csv", ["", *LABELS, "ask"], prices)
    rows = [[0, 0, ""], [30, "", LABELS[0]], [5, 0, LABELS[1]], [-9, 0, LABELS[0]], [1, 0, "new"]]
    write("test.csv", [*COLUMNS, "y"], rows)
    printed = run("evaluate model.wm test.csv --costs costs.csv --report r.html --json")
    assert '"mean_cost": 1.58333' in printed.out
    shown = read()
    assert "cost 1.583 on average over 4 rows" in shown.text("")
    assert "never saw: 'new'" in shown.text("")
    assert "ask 1 0.75" in shown.text("costs")
    assert f" 3 {LABELS[0]} " in shown.text("mistakes")


def test_a_regression_from_a_libsvm_file_names_the_line_of_its_worst_row(run):
    lines = [f"{i * 1.5 + 100 * (i == 20)} 1:{i} 2:{i % 3}\n" for i in range(60)]
    Path("rows").write_text("# comment\n" + "".join(lines))
    run("train rows --model ridge --param alpha=0.01")
    run("evaluate model.wm rows --report r.html")
    assert "residuals" in read().sections
    assert "feature 1 feature 2 22 130 " in read().text("mistakes")


def test_a_mislabelled_image_is_shown_as_a_thumbnail(run):
    for number in range(24):
        folder = Path("photos", "red" if number % 2 and number != 5 else "blue")
        folder.mkdir(parents=True, exist_ok=True)
        color = (200 + number, 0, 0) if number % 2 else (0, 0, 200 + number)
        Image.new("RGB", (8, 8), color).save(folder / f"{number}.png")
    for line in (f"train photos --features pixels {QUICK}", "evaluate model.wm photos"):
        run(f"{line} --report r.html")
        (source,) = [more["src"] for tag, more in read().tags if tag == "img"]
        picture = Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))
        assert picture.getpixel((0, 0)) == (205, 0, 0)
        assert "blue/5.png" in read().text("mistakes")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train data.csv --report r.txt", "must end in .html"),
        ("train data.csv --report nowhere/r.html", "folder does not exist"),
        ("train data.csv -o r.html --report ./r.html", "would overwrite"),
        ("train data.csv --report link.html", "an input, data.csv"),
        ("evaluate missing.wm data.csv --report link.html", "an input, data.csv"),
        ("train missing.csv --report r.html", '".[plot]"'),
    ],
)
def test_a_report_that_cannot_be_written_is_refused_first(run, monkeypatch, line, message):
    Path("link.html").symlink_to("data.csv")
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert message in run(line, code=2).err
    assert {path.name for path in Path().iterdir()} == {"data.csv", "link.html"}


def test_a_failure_keeps_the_model_and_the_older_report(run, monkeypatch):
    Path("r.html").write_text("older")
    monkeypatch.setattr(runs, "find", lambda *_: 1 / 0)
    assert "saved in model.wm" in run(f"train data.csv {QUICK} --report r.html", code=1).err
    assert Path("r.html").read_text() == "older"
    run("evaluate model.wm data.csv")


@pytest.mark.parametrize(("size", "classes"), [(1, 2), (1, 0), (1_000_000, 0), (3000, 130)])
def test_any_amount_of_evidence_gives_a_small_page(size, classes):
    random = np.random.default_rng(0)
    X, rows = random.normal(size=(size, 2)), np.arange(size)
    evidence = Evidence(X, rows, X[:, 0], X.sum(axis=1))
    if classes:
        scores, labels = random.random((size, classes)), list(map(str, range(classes)))
        evidence = Evidence(X, rows, rows % classes, scores.argmax(axis=1), (), labels, scores)
    markup = page.render(page.Run("Report", "data", "", []), find(evidence))
    assert len(markup) < 700_000
    assert not re.search(r"\b(nan|inf)\b", " ".join(map(Page(markup).text, ["", "scores"])))


def test_no_cell_of_an_unused_column_is_on_the_page(run):
    random = np.random.default_rng(0)
    header = ["mail", "id", "firm", "ward", "pay", "x", "y"]
    rows = [
        [
            f"zoë{i}@secret.org",
            77100 + i,
            "Secret Ltd",
            f"secret{i % 9}",
            77000.5 + i % 7,
            x,
            "ab"[i % 2],
        ]
        for i, x in enumerate((np.arange(90) % 2 + random.normal(size=90)).round(2))
    ]
    rows[3][4] = "#DIV/0!"
    with Path("people.csv").open("w", newline="", encoding="cp1252") as file:
        csv.writer(file).writerows(
            [["Sent by o'secret@secret.org"], header, *rows, ["Total", 77999]]
        )
    for line in (
        f"train people.csv --group ward --ignore pay {QUICK}",
        "evaluate model.wm people.csv",
    ):
        assert "77999" in run(f"{line} --report r.html").err
        shown = read()
        assert "skipped line 93" in shown.text("")
        assert "Probability x " in shown.text("mistakes")
        assert not re.search("(?i)secret|zoë|DIV/0", Path("r.html").read_text("utf-8"))
        assert not re.search(r"77,?\d{3}", " ".join(map(shown.text, shown.sections)))


def test_the_headline_says_what_accuracy_was_given_up_for(run):
    random = np.random.default_rng(0)
    y = random.random(800) < 0.08
    write("rare.csv", ["sign", "y"], zip(random.normal(y), np.where(y, "ill", "well"), strict=True))
    run(f"train rare.csv {QUICK} --report r.html")
    assert "But that finds no ill" in read().text("")


@pytest.mark.parametrize("model", ["logistic", "linear"])
@pytest.mark.parametrize("shares", [(0.94, 0.06), (0.88, 0.06, 0.06)])
def test_useful_columns_show_though_the_model_always_gives_one_answer(
    run, monkeypatch, model, shares
):
    random = np.random.default_rng(0)
    y = random.choice(len(shares), 600, p=shares)
    write(
        "rare.csv",
        ["noise", "sign", "y"],
        zip(random.normal(size=600), random.normal(1.5 * (y > 0)), y, strict=True),
    )
    found = []
    monkeypatch.setattr(runs, "render", lambda _, findings: found.append(findings) or "")
    run(f"train rare.csv --model {model} -C 0.001 --cv 2 --metric accuracy --report r.html")
    run("evaluate model.wm rare.csv --report r.html")
    for each in found:
        assert not each.evidence.predicted.any()
        assert (each.importance_of, each.shown_columns) == ("roc_auc", ["sign", "noise"])
        assert each.importance.rises[0] > 0.15 + each.importance.margins[0]
        assert abs(each.importance.rises[1]) < 0.05
