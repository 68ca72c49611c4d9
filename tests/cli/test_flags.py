import pytest

from widemargin.cli.flags import with_flags


@pytest.mark.parametrize(
    ("python", "flag"),
    [
        ("`time_order`", "--time-order"),
        ('`scale="none"`', "--scale none"),
        ("`allow_unknown=True`", "--allow-unknown"),
        ('`params={"n_landmarks": None}`', "--param n_landmarks=None"),
        ('`unlabelled=""`', "--unlabelled ''"),
        ('`unlabelled="-"`', "--unlabelled=-"),
        ("`AutoRegressor`", "--task regress"),
        ("the column `price`", "the column `price`"),
    ],
)
def test_an_option_becomes_its_flag(python, flag):
    assert with_flags(f"Use {python}.") == f"Use {flag}."
