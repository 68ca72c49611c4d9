"""A schema is learned once, and afterwards only applied."""

import csv
import dataclasses
import datetime
import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import widemargin as wm
from tests.penguins import plain, saved
from widemargin.readers.batches import Reading, read_batches
from widemargin.readers.dataset import Expected
from widemargin.readers.frames import as_table

START = datetime.datetime(1985, 1, 1)
SWAP = str.maketrans(".,", ",.")


def applied(trained, cells):
    return plain(as_table({"x": cells}, as_table({"x": trained}).schema))["x"]


def as_number(form, swap=False):
    def write(n):
        text = form.format(n / 8 if n % 3 else n)
        text = text.replace(".000", "") if "," in form else text
        return text.translate(SWAP) if swap else text, n / 8 if n % 3 else n

    return write


def as_date(form):
    def write(n):
        day = START + datetime.timedelta(n % 15_000)
        return day.strftime(form), day

    return write


NOTATIONS = [
    as_number("{:.3f}"),
    as_number("{:.3f}", swap=True),
    as_number("{:,.3f}"),
    as_number("{:,.3f}", swap=True),
    as_number("{:,.3f} €", swap=True),
    *map(as_date, ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m-%d-%y", "%Y%m%dT000000")),
]
TRAINING = [1, 2, 12, 1251, 20_000, 9_001, 14_000, 80_002]


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=HealthCheck)
@given(
    st.lists(st.sampled_from(NOTATIONS), min_size=2, max_size=3),
    st.lists(st.integers(0, 30_000), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
)
def test_a_row_alone_is_read_as_in_its_batch(read, tmp_path, notations, numbers, sep):
    def file(numbers):
        rows = [[write(n)[0] for write in notations] for n in numbers]
        csv.writer(text := io.StringIO(), delimiter=sep).writerows(
            [list("abc")[: len(notations)], *rows]
        )
        return text.getvalue()

    def rows_of(numbers):
        path = saved(tmp_path / "new", file(numbers))
        [batch] = read_batches(path, Expected(schema=schema), Reading())
        return list(zip(*plain(batch.X).values(), strict=True))

    schema = dataclasses.replace(read(file(TRAINING)).schema, target=None)
    expected = [tuple(write(n)[1] for write in notations) for n in numbers]
    assert rows_of(numbers) == expected
    assert [rows_of([n])[0] for n in numbers] == expected


def test_a_few_cells_against_the_schema_are_refused_and_a_rewritten_column_is_followed():
    with pytest.raises(wm.InputError, match=r"not written as in training.*Convert"):
        applied(["1.5", "2.25"], ["1.250", "2,5"])
    with pytest.warns(UserWarning, match="not written as in training"):
        assert applied(["1.5", "2.25"], ["1.250"] + ["2,5"] * 20)[0] == 1250
    with pytest.raises(wm.InputError, match="the day or the month"):
        applied(["13/01/2020"], ["03/04/2020", "04/13/2020"])


@pytest.mark.parametrize("trained", [["1.5", "2.25"], ["1", "250"]])
def test_a_mark_that_training_never_had_is_not_settled_by_a_neighbour(trained):
    with pytest.warns(UserWarning, match="is read as 1250"):
        assert applied(trained, ["1,250"]) == [1250]
    with pytest.raises(wm.InputError, match="not written as in training"):
        applied(trained, ["1,250", "2,5"])


@pytest.mark.parametrize(
    ("unit", "cell", "value"),
    [
        (" kg", "100 lb", 45.359237),
        (" kg", "500 g", 0.5),
        (" cm", "2 m", 200),
        (" kg", "7", 7),
        (" min", "1:30:00", 90),
        (":00", "2 h", 7200),
        ("%", 0.5, 0.5),
    ],
)
@pytest.mark.filterwarnings("ignore:.*without its unit")
def test_another_unit_is_converted(unit, cell, value):
    assert applied([f"{n}{unit}" for n in (2, 30)], [cell]) == [pytest.approx(value)]


@pytest.mark.parametrize(
    ("form", "cell"),
    [
        ("{} kg", "3 m"),
        ("{}%", "12"),
        ("{}%", 12.0),
        ("{}k", "900"),
        ("${}", "€5"),
        ("{}°C", "0°F"),
        ("{}:15", "1430"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*without its unit")
def test_a_unit_that_cannot_be_converted_is_refused(form, cell):
    with pytest.raises(wm.InputError, match="had the unit"):
        applied([form.format(n) for n in (2, 30)], [cell])


@pytest.mark.filterwarnings("ignore:.*without its unit")
def test_stored_values_are_converted_too():
    assert applied(["10 min", "90 min"], pd.Series(pd.to_timedelta(["30 min"]))) == [30]
    assert applied(["10%", "90%"], [1.2]) == [1.2]


def test_a_percent_sign_is_taken_only_where_training_had_fractions():
    with pytest.warns(UserWarning, match="had no unit"):
        assert applied([0.1, 0.5], ["12%"]) == [0.12]
    with pytest.raises(wm.InputError, match="had no unit"):
        applied([10, 50], ["12%"])


@pytest.mark.filterwarnings("ignore:.*read as missing")
def test_a_column_s_own_mark_of_a_missing_cell_is_never_refused():
    trained = ["<0.1"] * 9 + [f"{n}.5" for n in range(40)]
    assert applied(trained, ["<0.1"] * 5) == [None] * 5
    with pytest.raises(wm.InputError, match="needs numbers"):
        applied(trained, ["low"] * 5)


@pytest.mark.parametrize("library", [pd, pl])
def test_times_are_on_the_clock_of_the_training_table_s_zone(library):
    def zoned(texts, zone):
        series = pd.Series(pd.to_datetime(texts)).dt.tz_localize(zone)
        return series if library is pd else pl.Series(series.tolist())

    trained = zoned(["2024-01-06 00:30", "2024-02-01 09:00"], "Europe/Berlin")
    summer = datetime.datetime(2024, 7, 6, 0, 30)
    assert applied(trained, trained)[0] == datetime.datetime(2024, 1, 6, 0, 30)
    assert applied(trained, zoned(["2024-07-05 22:30"], "UTC")) == [summer]
    assert applied(trained, ["2024-07-05T22:30Z", "2024-07-06 00:30"]) == [summer] * 2


def test_offsets_in_text_keep_the_local_hour():
    trained = ["2024-01-06T09:00+09:00", "2024-01-07T23:00+09:00"]
    hours = [t.hour for t in applied(trained, [*trained, "2024-01-06T00:00Z", "2024-01-06 09:00"])]
    assert hours == [9, 23, 9, 9]
    assert applied(["2024-01-06T09:00-05:00"], ["2024-07-06T09:00-04:00"])[0].hour == 9
    all_year = [f"2024-{month:02}-06T09:00+09:00" for month in range(1, 13)]
    assert applied(all_year, ["2024-07-06T09:00+08:00"])[0].hour == 10


def test_two_digit_years_follow_the_column():
    born = [f"25/03/{year % 100:02}" for year in range(1935, 2000, 3)]
    assert [day.year for day in applied(born, ["25/03/55", "25/03/01"])] == [1955, 2001]
    assert applied([f"25/03/{year}" for year in range(25, 66)], ["25/03/55"])[0].year == 1955
    assert applied(["25/03/29", "25/03/34"], ["25/03/30"])[0].year == 2030
    recent = ["25/03/19", "25/03/24"]
    assert [day.year for day in applied(recent, ["25/03/31", "25/03/99"])] == [2031, 1999]


def test_a_spreadsheet_s_day_numbers_are_dates_in_a_column_of_dates():
    assert applied(["2020-01-31"], [45322, 45322.5]) == [
        datetime.datetime(2024, 1, 31),
        datetime.datetime(2024, 1, 31, 12),
    ]


def churn(**changes):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "plan": rng.choice(["monthly", "yearly", "two years"], 90),
            "member": rng.choice(["yes", "no"], 90),
            "flag": rng.random(90) < 0.5,
            "spend": rng.normal(size=90),
        }
    )
    y = (frame.plan == "monthly") * 1.0 + (frame.member == "yes") + frame.flag + frame.spend
    return frame.assign(**changes), y


@pytest.fixture(scope="module")
def model():
    return wm.AutoRegressor("ridge", params={"alpha": 1}).fit(*churn())


@pytest.mark.parametrize(
    "words", [("Y", "N"), ("TRUE", "FALSE"), (1, 0), (1.0, 0.0), (True, False)]
)
def test_a_yes_and_a_no_are_known_in_any_spelling(model, words):
    X, _ = churn()
    recoded = X.assign(member=np.where(X.member == "yes", *words), flag=np.where(X.flag, *words))
    with warnings.catch_warnings(action="error"):
        assert np.array_equal(model.predict(recoded), model.predict(X))


def test_a_recoded_column_is_refused_with_both_spellings(model, tmp_path):
    X, _ = churn(plan=lambda frame: frame.plan.str[0] + "1")
    wm.save(model, tmp_path / "m.wm")
    loaded = wm.load(tmp_path / "m.wm")
    with pytest.raises(wm.InputError, match=r"'m1'.*'monthly'.*allow_unknown"):
        loaded.predict(X)
    with pytest.warns(UserWarning, match=r"'plan'.*90 of 90 rows \(100%\)"):
        assert len(loaded.set_params(allow_unknown=True).predict(X)) == 90


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"plan": "weekly"}, r"'plan'.*does not know in 90 of 90 rows"),
        ({"plan": ["weekly"] * 9 + ["yearly"] * 81}, r"9 of 90 rows \(10%\)"),
        ({"plan": None}, r"'plan' is blank in 90 of 90 rows"),
        ({"spend": np.nan}, r"'spend' is blank in 90 of 90 rows \(100%\), against 0%"),
    ],
)
def test_one_new_level_or_a_blank_column_gets_its_answer_and_a_warning(model, changes, told):
    with pytest.warns(UserWarning, match=told):
        assert np.isfinite(model.predict(churn(**changes)[0])).all()
