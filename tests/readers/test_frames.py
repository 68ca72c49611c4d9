import datetime
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests import penguins
from tests.penguins import plain
from widemargin import InputError
from widemargin.readers.dataset import read_dataset
from widemargin.readers.frames import as_table

FRAME = pd.read_csv(penguins.PATH)
FILE = read_dataset(penguins.PATH, target="species").X
FEATURES = {name: cells for name, cells in plain(FILE).items() if name != "species"}


@pytest.mark.parametrize(
    "X",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.astype(object),
        FRAME.astype({"sex": "category"}),
        FRAME.to_dict("list"),
        FRAME.to_dict("records"),
        penguins.FRAME,
        penguins.FRAME.lazy(),
        FRAME.to_numpy(),
        np.array(penguins.ROWS),
        penguins.ROWS,
    ],
)
def test_any_container_gives_the_files_table(X):
    assert list(plain(as_table(X)).values()) == list(plain(FILE).values())
    assert plain(as_table(X, FILE.schema)) == FEATURES


def test_pandas_reading_of_a_file_gives_the_same_table(tmp_path):
    content = (
        ",a,a,flag,day,price,card,note\n"
        "0,1,x,true,31/01/2024,$1.50,4111111111111111111, hi \n"
        "1,,None,,2024-02-01T10:00+01:00,$2,4111111111111111112,?\n"
    )
    file = read_dataset(penguins.saved(tmp_path / "d", content)).X
    frame = as_table(pd.read_csv(io.StringIO(content)))
    assert (plain(frame), frame.schema.kinds) == (plain(file), file.schema.kinds)


def test_stored_types():
    noon = pd.to_datetime(["2020-01-01 12:00", None])
    frame = pd.DataFrame(
        {
            "zoned": noon.tz_localize("Asia/Kolkata"),
            "days": [datetime.date(2020, 1, 1), None],
            "span": pd.to_timedelta([90, None], unit="s"),
            "level": pd.Categorical([1, 2]),
            "flag": pd.array([True, None], "boolean"),
            "ratio": [np.inf, 1],
        }
    )
    with pytest.warns(UserWarning, match=r"'inf' \(row 1\)"):
        assert plain(as_table(frame)) == {
            "zoned": [datetime.datetime(2020, 1, 1, 12), None],
            "days": [datetime.datetime(2020, 1, 1), None],
            "span": [90, None],
            "level": ["1", "2"],
            "flag": [1, None],
            "ratio": [None, 1],
        }
    assert frame["ratio"][0] == np.inf


def test_a_schema_decides_the_columns_and_their_kinds():
    shuffled = FRAME.iloc[:, :0:-1].rename(columns=str.upper).assign(extra=1)
    assert plain(as_table(shuffled, FILE.schema)) == FEATURES
    assert plain(as_table(FRAME.to_numpy()[:, 1:], FILE.schema)) == FEATURES
    assert as_table(FILE, FILE.schema) is FILE
    schema = as_table({"size": ["S", "M", "2"], "day": ["13/01/2020"] * 3}).schema
    typed = as_table(pl.DataFrame({"day": ["03/04/2020"], "size": [2.0]}), schema)
    assert plain(typed) == {"size": ["2"], "day": [datetime.datetime(2020, 4, 3)]}


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (FRAME.rename(columns={"island": "islands"}), "column 'island'. Is it 'islands'"),
        (FRAME.assign(year="long ago"), "needs numbers in column 'year'"),
        (np.ones((2, 3)), "3 columns, but the model was trained on 8, or 7"),
        (np.ones(3), "Reshape"),
        ([[1, 2], [3]], "equal length"),
        ({"a": [1], "b": [1, 2]}, "one length"),
    ],
)
def test_what_does_not_fit_is_refused(X, cause):
    with pytest.raises(InputError, match=cause):
        as_table(X, FILE.schema)


def test_polars_is_not_loaded():
    code = (
        "import sys; from widemargin.readers.frames import as_table; as_table([[1, 'a']]); "
        "sys.exit('polars' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
