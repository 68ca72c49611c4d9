import warnings

import numpy as np
import pandas as pd
import pytest

import widemargin as wm

RANDOM = np.random.default_rng(0)
ROWS = 1000
LEFT = RANDOM.random(ROWS) < 0.3
RARE = np.arange(ROWS) % 40 == 0
NOISE = RANDOM.normal(size=ROWS)
FLIPPED = LEFT ^ (RANDOM.random(ROWS) < 0.01)


def warnings_of(X, y):
    is_quantity = y.dtype.kind == "f"
    model = (wm.AutoRegressor if is_quantity else wm.AutoClassifier)("ridge", params={"alpha": 1})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(
    ("column", "y", "how"),
    [
        (np.where(FLIPPED, NOISE, np.nan), LEFT, "whether it is blank"),
        (
            [f"it was too dear for {i}" if left else None for i, left in enumerate(LEFT)],
            LEFT,
            "blank",
        ),
        (np.where(FLIPPED, "closed", RANDOM.choice(["new", "open"], ROWS)), LEFT, "its value"),
        (RARE * 9 + NOISE, RARE, "its value"),
        (np.exp(NOISE), NOISE + 0.01 * RANDOM.normal(size=ROWS), "its value"),
    ],
    ids=["number", "text", "category", "rare", "quantity"],
)
def test_a_column_that_gives_the_answer_is_named(column, y, how):
    (message,) = warnings_of(pd.DataFrame({"age": RANDOM.normal(size=ROWS), "late": column}), y)
    assert message.startswith("late alone")
    assert how in message


@pytest.mark.parametrize(
    ("column", "y"),
    [
        (LEFT * 2.5 + NOISE, LEFT),
        (NOISE, RARE),
        (NOISE, NOISE + 0.3 * RANDOM.normal(size=ROWS)),
        (np.where(LEFT & (NOISE > 0), 1, np.nan), LEFT),
    ],
)
def test_a_column_that_is_merely_useful_is_not(column, y):
    assert not warnings_of(pd.DataFrame({"age": RANDOM.normal(size=ROWS), "late": column}), y)


def test_copies_do_not_make_every_column_a_giveaway():
    X = RANDOM.normal(size=(50, 3)).repeat(40, axis=0)
    assert not warnings_of(X, LEFT[:50].repeat(40))
