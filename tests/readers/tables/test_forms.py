import csv
import datetime
import io
import random
import sys
import warnings

import polars as pl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests import penguins
from tests.penguins import plain
from widemargin import InputError
from widemargin.readers.dataset import read_dataset
from widemargin.readers.tables.text import delimited, regular

CLEAN = penguins.FRAME.to_dict(as_series=False)


@pytest.mark.parametrize("form", penguins.FORMS)
def test_every_form_reads_as_the_clean_file(read, form):
    warnings.filterwarnings("ignore", ".*read as cp1252")
    assert plain(read(penguins.FORMS[form])) == CLEAN


@pytest.mark.parametrize("form", penguins.ANNOTATED)
def test_rows_that_are_not_data_are_skipped_with_a_warning(read, form):
    with pytest.warns(UserWarning, match="skipped"):
        assert plain(read(penguins.ANNOTATED[form])) == CLEAN


@pytest.mark.parametrize("form", ["CRLF", "CR", "utf-16", "title", "decimal commas", "blank rows"])
def test_the_size_of_blocks_changes_nothing(read, monkeypatch, form):
    whole = read(penguins.FORMS[form])
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 1001)
    pieces = read(penguins.FORMS[form])
    assert (plain(pieces), pieces.lines.tolist()) == (CLEAN, whole.lines.tolist())


@pytest.mark.parametrize("form", ["gzip", "xlsx", "parquet"])
def test_standard_input(monkeypatch, form):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(penguins.FORMS[form])))
    assert plain(read_dataset("-").X) == CLEAN


def test_a_file_without_a_header_has_positions(read):
    with pytest.warns(UserWarning, match="skipped line 1, above the data"):
        table = read("|1x3 Cross validator\n" + penguins.text(penguins.ROWS, ", "), target="1")
    assert list(plain(table).values()) == list(CLEAN.values())
    assert (table.schema.has_header, table.schema.target, table.lines[0]) == (False, "1", 2)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("colour,kind\nred,a\nblue,b\nred,b\n", ("colour", "kind")),
        ("red,a\nblue,b\nred,b\nblue,a\n", ("1", "2")),
        ("ham\thello there, you\nspam\twin a prize\nham\tsee you, then\n", ("1", "2")),
        ("length,spam\n3,spam\n4,ham\n5,spam\n", ("length", "spam")),
        ("0,1,2,kind\n5.1,3,1,a\n4.9,3,2,b\n", ("0", "1", "2", "kind")),
        ("id,2019,2020,2021\n1,7,3,1\n2,4,3,9\n", ("id", "2019", "2020", "2021")),
        ("1,2,3\n4,5,6\n", ("1", "2", "3")),
        ("NA,?,a\n1,2,a\n3,4,b\n", ("1", "2", "3")),
        ("# x y\n1.5 2\n3.5 4\n", ("x", "y")),
        ("x,x,,x.1\n1,2,3,4\n", ("x", "x.2", "Unnamed: 2", "x.1")),
        ('"mass\n(g)",kind\n1,a\n2,b\n', ("mass (g)", "kind")),
        ("Rows,2\n\nx,kind\n1,a\n2,b\n", ("x", "kind")),
        ("1,5;2,5\n3,5;4\n", ("1", "2")),
        ("1,2,a;b\n3,4,c;d\n", ("1", "2", "3")),
        ("2020-01-01 10:20,5\n2020-01-02 10:20,6\n", ("1", "2")),
        ("10:20\t5\n10:30\t6\n", ("1", "2")),
    ],
)
def test_the_header_is_told_from_data(read, content, names):
    assert read(content).schema.names == names


def test_options_overrule_what_is_detected(read):
    assert plain(read("1:a\n2:b\n", sep=":", header="none")) == {"1": [1, 2], "2": ["a", "b"]}
    assert plain(read("x,y\n7,8\n1,2\n", header=2)) == {"7": [1], "8": [2]}
    assert plain(read("x,y\n1,щи\n".encode("cp1251"), encoding="cp1251"))["y"] == ["щи"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x,y\n1,a\n\n2,b,c\n3,a\n", "line 4: it has 3 cells, but the table has 2"),
        ("x,y,z\n1,2,a\n2,b\n3,4,a\n", "line 3: it has 2 cells"),
        ("x,y,z\n1,2,a\n3,4,a\n5,6\n", "line 4: it has 2 cells"),
        ('x,y\n1,"big\n2,b\n3,"c"\n', "line 2: a quote opens"),
        ('x,y\n1,a\n2,"b\n3,c\n', "line 3: a quote opens"),
        ("x,y\n", "no rows"),
        ("", "empty"),
        ("x\n1\n2\n", "--sep"),
        ("2019,2020,2021\n7,3,1\n4,3,9\n", "--header 1 or --header none"),
        (("x,y\n" + "1,é\n" * 3000).encode() + b"2,\xe9\n", "line 3002: it is not utf-8"),
        (penguins.FORMS["utf-16"][:-1], "cut short"),
        (penguins.FORMS["xlsx"][:-50], "damaged"),
        (penguins.FORMS["parquet"][:-50], "damaged"),
        (penguins.FORMS["gzip"][:-50], "damaged"),
        (penguins.workbook({"Empty": []}), "empty"),
        ('{"x": 1, "y": 2}\n', "JSON"),
        (bytes(range(256)), "not text"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else repr(value)[:30],  # some hold a time
)
def test_a_bad_file_names_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_a_long_cell_is_read_and_leaves_the_csv_module_s_limit_alone(read):
    cell = "word " * 40_000 + '5"'
    assert plain(read(f"x,y\n1,{cell}\n2,b\n"))["y"] == [cell, "b"]
    assert csv.field_size_limit() < len(cell)


def test_columns_are_named_for_options(read):
    table = read(penguins.text(), target="Species", ignore=["year", "2"])
    assert (table.schema.target, table.shape) == ("species", (344, 6))
    assert read(penguins.text(), ignore=["year"]).schema.target == "sex"
    with pytest.raises(InputError, match="Is it 'species'"):
        read(penguins.text(), target="speceis")


def test_a_workbook_keeps_its_digits_codes_and_dates(read):
    day = datetime.datetime(2020, 3, 4, 10, 30)
    rows = [["x", "code", "day", "y"], [1 / 3, "007", day, 1], [1e-12, "010", day, 2.0]]
    table = read(penguins.workbook({"Data": rows}))
    assert plain(table) == {
        "x": [pytest.approx(1 / 3, rel=1e-15), 1e-12],
        "code": ["007", "010"],
        "day": [day, day],
        "y": [1, 2],
    }
    assert table.written["y"].tolist() == ["1", "2"]


def test_one_of_several_sheets(read):
    book = penguins.workbook({"Old": [["x", "y"], [1, 2]], "New": [["x", "y"], [3, 4], [5, 6]]})
    with pytest.warns(UserWarning, match="'New'.*'Old'.*--sheet"):
        assert plain(read(book))["x"] == [3, 5]
    assert plain(read(book, sheet="old"))["x"] == plain(read(book, sheet="1"))["x"] == [1]
    with pytest.raises(InputError, match="--sep does not apply"):
        read(book, sep=";")


def test_a_workbook_with_a_far_cell_is_refused_before_it_is_loaded(read, monkeypatch):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, 1)
        sheet.write(5_000, 16_000, 2)
    monkeypatch.setattr("widemargin.runtime.memory.available_memory", lambda: 1 << 30)
    with pytest.raises(InputError, match="stray cells"):
        read(buffer.getvalue())


def test_a_workbook_s_errors_are_missing_and_reported(read):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for place, row in enumerate([["x", "y"], [1.5, "a"], [], [2, ' t="e"'], [3, "a"]]):
            sheet.write_row(place, 0, row)
        sheet.write_formula("A3", "=1/0", None, "#DIV/0!")
        sheet.write_formula("B3", "=Z1", None, "#REF!")
    with pytest.warns(UserWarning, match=r"errors.*'#(DIV/0|REF)!' \(row 3\)") as caught:
        table = read(buffer.getvalue())
    assert len(caught) == 2
    assert plain(table) == {"x": [1.5, None, 2, 3], "y": ["a", None, 't="e"', "a"]}


def test_parquet_types(read):
    day = datetime.date(2020, 3, 4)
    frame = pl.DataFrame({"^a.*$": [True, None], "b": [day, None], "c": ["1", "2"], "y": [7, None]})
    table = read(penguins.parquet(frame.cast({"c": pl.Categorical})))
    assert list(table.schema.kinds.values()) == ["number", "date", "text", "number"]
    assert table.written["y"].tolist() == ["7", None]


CELLS = st.text('ab"; ,\n\té', max_size=6).map("x{}x".format)


@settings(derandomize=True, max_examples=25, deadline=None, suppress_health_check=HealthCheck)
@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=30), st.sampled_from(",;\t"))
def test_quick_and_slow_blocks_read_back_what_csv_wrote(read, monkeypatch, rows, sep):
    if sep == "\t":  # or both lines of a quoted cell could be whole rows with a stray quote
        rows = [tuple(cell.replace("\n", "\n\t\t") for cell in row) for row in rows]
    buffer, lines = io.StringIO(), []
    writer = csv.writer(buffer, delimiter=sep)
    writer.writerow(["a", "b"])
    for row in rows:
        lines.append(buffer.getvalue().count("\n") + 1)
        writer.writerow(row)
    for size in (1 << 20, 40):
        monkeypatch.setattr(delimited, "_BLOCK_BYTES", size)
        table = read(buffer.getvalue(), sep=sep, header=1)
        assert list(zip(*plain(table).values(), strict=True)) == rows
        assert table.lines.tolist() == lines


@pytest.mark.parametrize("sep", [",", "\t", " "])
def test_odd_text_reads_the_same_with_and_without_the_quick_way(read, monkeypatch, sep):
    def outcome(content):
        try:
            with warnings.catch_warnings(action="ignore"):
                table = read(content, sep=sep, header=1)
            return plain(table), table.written["b"].tolist(), table.lines.tolist()
        except InputError as error:
            return str(error)

    cells = ["a", "1", "", " b", "c\xa0", '""', '"d"', '" e"', f'"f{sep}"', '"g\n"', 'h"', '"i"j']
    rng = random.Random(0)
    rows = ([sep.join(rng.choices(cells, k=2)) for _ in range(2)] for _ in range(60))
    contents = ["\n".join([f"a{sep}b", *lines, ""]) for lines in rows]
    quick = list(map(outcome, contents))
    monkeypatch.setattr(regular, "_parsed", lambda *_: None)
    assert list(map(outcome, contents)) == quick


@pytest.mark.parametrize("notes", [['"Great start', "nice", 'a 12"'], ['"Great', "nice", "bad"]])
def test_stray_quotes_between_tabs_are_text(read, notes):
    cells = ["good", *notes, "fine"]
    table = read("x\tnote\n" + "".join(f"{n}.5\t{note}\n" for n, note in enumerate(cells)))
    assert plain(table)["note"] == cells


@pytest.mark.parametrize("gates", ["abcdefghe", "abcdefgha", "abbbbcccc"])
def test_a_message_that_recurs_makes_no_header(read, gates):
    lines = [f"{'ham' if n % 3 else 'spam'}\tsee you at gate {x}\n" for n, x in enumerate(gates)]
    assert len(read("".join(lines))) == 9


def test_a_last_row_called_average_is_skipped_only_if_it_is_the_average(read):
    content = "rating,x,y\nGood,1,5\nPoor,2,6\nFair,3,1\nAverage,"
    assert len(read(content + "7,2\n")) == 4
    with pytest.warns(UserWarning, match="skipped line 5"):
        assert len(read(content + "2,4\n")) == 3


@pytest.mark.parametrize("late", ["NA", "about 5", '"7"', " 7", "7.5", "1e400", "-", "0x10"])
@pytest.mark.parametrize("place", range(3))
def test_a_cell_that_the_sample_missed_changes_nothing(read, monkeypatch, late, place):
    """A long plain file is parsed at once, with the types that a sample shows."""
    rows = [[str(n % 50), f"{n % 70}.25", "ab"[n % 2], "c"] for n in range(9000)]
    rows[7001][place] = late
    content = penguins.text([list("wxyz"), *rows])
    with warnings.catch_warnings(action="ignore"):
        whole = read(content)
        monkeypatch.setattr(regular, "_parsed", lambda *_: None)
        slow = read(content)
    assert (plain(whole), whole.schema) == (plain(slow), slow.schema)
