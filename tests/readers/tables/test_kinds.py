from datetime import datetime

import pytest

from tests.penguins import plain
from widemargin import InputError


@pytest.fixture
def column(read):
    def column(*cells, **options):
        content = "x;y\n" + "".join(f"{cell};a\n" for cell in cells)
        return plain(read(content, header=1, sep=";", **options))["x"]

    return column


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "1,234", "-.5", "1e3"], [1234.5, 1234, -0.5, 1000]),
        (["1.234,5", "1.234", "0,5", "1,5E3"], [1234.5, 1234, 0.5, 1500]),
        (["1\xa0234,5", "1\u202f234", "2"], [1234.5, 1234, 2]),
        (["1'234.50", "12,34,567"], [1234.5, 1234567]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["\u22125", "(5)", "5-", "+5", "\uff15"], [-5, -5, -5, 5, 5]),
        (["$1,200.50", "-$3", "($4)", "5"], [1200.5, -3, -4, 5]),
        (["3,50 €", "12 €"], [3.5, 12]),
        (["12%", "0", "7.5 %"], [0.12, 0, 0.075]),
        (["14:30", "2:30 PM", "0:00:01", "25:10"], [52_200, 52_200, 1, 90_600]),
        (["TRUE", "false", "True"], [1, 0, 1]),
        (["1", "N/A", "missing", "", "2"], [1, None, None, None, 2]),
    ],
)
def test_numbers(column, cells, values):
    assert column(*cells) == values


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12", "345"],
        ["4111111111111111111", "4111111111111111112"],
        ["9th", "10th", "11th"],
        ["1.2.10", "1.3.11"],
        ["10.0.0.1", "192.168.1.1"],
        ["10-19", "20-29"],
        ["none", "Na", "unknown", "may"],
    ],
)
def test_what_only_looks_like_numbers_is_text(column, cells):
    assert column(*cells) == cells


def test_an_unclear_mark_is_settled_by_other_columns_or_asked_about(read, column):
    assert plain(read("x;y\n1.234;2,5\n987;3\n"))["x"] == [1234, 987]
    assert plain(read("x;y\n1.234;2.5\n987;3\n"))["x"] == [1.234, 987]
    assert plain(read("x\ty\n1.234\ta\n9.870\tb\n"))["x"] == [1.234, 9.87]
    for cell in ("1.234", "1,234"):
        with pytest.raises(InputError, match=f"'{cell}' in column 'x' may be .*--decimal"):
            column(cell, "987")
    assert column("1.234", "987", decimal=",") == [1234, 987]
    with pytest.warns(UserWarning, match="is read as 1234.*--decimal"):
        assert plain(read('x,y\n"1,234",a\n987,b\n'))["x"] == [1234, 987]


@pytest.mark.parametrize("odd", ["about 5", "#DIV/0!", "inf", "1e999", "5 lb", "5%"])
def test_a_few_odd_cells_are_missing_and_reported_with_their_lines(column, odd):
    with pytest.warns(UserWarning, match=rf"read as missing: '{odd}' \(line 22\)\."):
        assert column(*["1.5", "2.5"] * 10, odd) == [1.5, 2.5] * 10 + [None]


def test_many_odd_cells_make_text_and_a_unit_is_announced(column):
    with pytest.warns(UserWarning, match=r"read as text.*'5more' \(line 5\)"):
        assert column(*["2", "3", "4", "5more"] * 3) == ["2", "3", "4", "5more"] * 3
    with pytest.warns(UserWarning, match="without its unit 'kg'"):
        assert column("3.5 kg", "4kg") == [3.5, 4]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31",
        "2024/1/31",
        "31/01/2024",
        "1/31/24",
        "31.01.2024",
        "31-Jan-24",
        "31 January 2024",
        "Jan 31, 2024",
        "Wednesday, January 31st, 2024",
        "31JAN2024",
        "2024-01-31T00:00:00.250Z",
        "1/31/2024 12:00 AM",
        "2024-01-31 00:00+05:30",
        "2024-01-31T00:00:00-0500",
        "20240131T000000",
        "Wed, 31 Jan 2024 00:00:00 GMT",
    ],
)
def test_dates(column, cell):
    assert column(cell, "NA") == [datetime(2024, 1, 31), None]


def test_the_order_of_day_and_month_is_settled_or_asked_about(read, column):
    assert column("03/04/2020", "13/04/2020")[0] == datetime(2020, 4, 3)
    assert column("03/04/2020", "04/13/2020")[0] == datetime(2020, 3, 4)
    assert column("03.04.2020") == column("03/04/2020", date_order="dmy") == [datetime(2020, 4, 3)]
    assert read("a,b\n03/04/2020,13/04/2020\n").schema.notation("a").date_order == "dmy"
    for cells in (["03/04/2020"], ["13/04/2020", "04/13/2020"]):
        with pytest.raises(InputError, match="--date-order"):
            column(*cells)
    assert read("a,b,c\n03/04/2020,1,2\n", ignore=["a"]).shape == (1, 2)
    with pytest.warns(UserWarning, match=r"'2023-02-30' \(line 4\)"):
        assert column("2023-02-01", "2023-02-02", "2023-02-30")[2] is None


def test_the_target_is_also_kept_as_written(read):
    table = read('x,y\n1, 007\n2,1.10\n3,"NA"\n4,\n5,other\n')
    assert table.written["y"].tolist() == ["007", "1.10", "NA", None, "other"]
