"""A cell that its source gave a type keeps it. Only text is parsed."""

import datetime
import decimal
import io

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from tests import penguins
from tests.penguins import plain
from widemargin import InputError
from widemargin.readers.frames import as_table


def book(fill):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as workbook:
        fill(workbook.add_worksheet(), workbook)
    return buffer.getvalue()


def parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_numbers_beside_text_with_decimal_commas(read, options):
    rows = [["a", "b", "c"], [1.125, "2,5", 1.125], [2.375, "3,5", "2,5"], [4.625, "1.250", 4.375]]
    expected = {"a": [1.125, 2.375, 4.625], "b": [2.5, 3.5, 1250], "c": [1.125, 2.5, 4.375]}
    assert plain(read(penguins.workbook({"Data": rows}), **options)) == expected
    assert plain(as_table(pd.DataFrame(rows[1:], columns=rows[0]))) == expected


def test_a_type_acts_before_any_parsing():
    cells = {"version": ["1.1", "1.10", "1.2"], "hour": ["01", "02", "011"], "day": [20240131] * 3}
    table = as_table(cells, types={"version": "category", "hour": "number", "day": "date"})
    assert plain(table) == {
        "version": ["1.1", "1.10", "1.2"],
        "hour": [1, 2, 11],
        "day": [datetime.datetime(2024, 1, 31)] * 3,
    }
    with pytest.raises(InputError, match="cannot have the type 'number'"):
        as_table({"x": ["a", "b"]}, types={"x": "number"})


def test_long_integers_stay_apart(read):
    codes = [2**60 + 1, 2**60 + 2, None]
    expected = [str(codes[0]), str(codes[1]), None]
    assert plain(as_table({"x": pd.Series(codes, dtype="Int64")}))["x"] == expected
    assert plain(as_table(pa.table({"x": codes})))["x"] == expected
    table = read(parquet(x=codes, y=codes))
    assert plain(table)["x"] == table.written["y"].tolist() == expected


@pytest.mark.parametrize("word", ["NA", "None"])
def test_a_word_for_nothing_is_a_level_beside_blanks_or_where_it_is_declared(read, word):
    assert plain(read(f"x,y\n{word},1\n,2\nEU,3\n"))["x"] == [word, None, "EU"]
    assert plain(read(f"x,y\n{word},1\nEU,3\n"))["x"] == [None, "EU"]
    declared = as_table({"x": pd.Series([word, "EU"], dtype="category")})
    assert plain(declared)["x"] == [word, "EU"]
    assert plain(as_table({"x": [word]}, declared.schema))["x"] == [word]


def test_a_time_of_day_is_seconds_in_every_source(read):
    times, seconds = [datetime.time(14, 30), datetime.time(0, 5, 10)], [52_200, 310]

    def fill(sheet, workbook):
        sheet.write_row(0, 0, ["x", "y"])
        sheet.write_column(1, 0, times, workbook.add_format({"num_format": "hh:mm:ss"}))
        sheet.write_column(1, 1, [1, 2])

    for content in (book(fill), parquet(x=times, y=[1, 2]), "x,y\n2:30 pm,1\n00:05:10,2\n"):
        assert plain(read(content))["x"] == seconds
    assert plain(as_table(pl.DataFrame({"x": times})))["x"] == seconds


def test_a_workbook_s_durations_may_exceed_a_day(read):
    def fill(sheet, workbook):
        sheet.write_row(0, 0, ["x", "y"])
        sheet.write_column(1, 0, [0.25, 1.25, 40], workbook.add_format({"num_format": "[h]:mm"}))
        sheet.write_column(1, 1, [1, 2, 3])
        workbook.add_worksheet().write("XFD1048576", "a stray cell on another sheet")

    assert plain(read(book(fill)))["x"] == [6 * 3600, 30 * 3600, 40 * 86_400]


def test_a_category_of_fractions_is_spelled_as_a_file_would():
    cells = {"x": pd.Series([0.1, 0.2], dtype="float32"), "z": ["1.10", "NA"]}
    table = as_table(cells, types={"x": "category", "z": "category"})
    assert plain(table) == {"x": ["0.1", "0.2"], "z": ["1.10", "NA"]}


def test_merged_cells_read_as_they_show(read):
    def fill(sheet, _):
        sheet.merge_range("B1:D1", "Sales by region")
        sheet.write_row("B2", ["region", "first", "second"])
        sheet.merge_range("B3:B4", "North")
        sheet.write_row("C3", [1, 2])
        sheet.merge_range("C4:D4", "")
        sheet.write("C4", 3)
        sheet.write_row("B5", ["South", 4, 5])

    assert plain(read(book(fill))) == {
        "region": ["North", "North", "South"],
        "first": [1, 3, 4],
        "second": [2, 3, 5],
    }


def test_a_formula_without_a_value_is_refused_where_it_is_used(read):
    def fill(sheet, _):
        for place, row in enumerate([["x", "z", "y"], [1, 2, "a"], [2, None, "b"]]):
            sheet.write_row(place, 0, row)
        sheet.write_formula("B3", "=A3*2", None, "")

    with pytest.raises(InputError, match="row 3: column 'z' has a formula whose value was not"):
        read(book(fill))
    assert plain(read(book(fill), ignore=["z"]))["x"] == [1, 2]


def test_a_far_cell_that_has_only_a_format_is_passed_over(read):
    def fill(sheet, workbook):
        sheet.write_column(0, 0, ["x", 1, 2])
        sheet.write_column(0, 1, ["y", 3, 4])
        sheet.write_blank("XFD1048576", None, workbook.add_format({"bold": True}))

    assert plain(read(book(fill))) == {"x": [1, 2], "y": [3, 4]}


def test_valid_parquet_is_read_or_its_column_is_named(read):
    noon = pa.array([1_704_090_600], pa.timestamp("s", "+05:30"))
    huge = pa.array([decimal.Decimal("1.5")], pa.decimal256(50, 1))
    content = parquet(at=noon, huge=huge, y=[1])
    assert plain(read(content, ignore=["huge"]))["at"] == [datetime.datetime(2024, 1, 1, 12)]
    with pytest.raises(InputError, match="'huge' has a decimal of more than 38 digits"):
        read(content)
