"""What follows from an estimator's declaration: its constructor, checks, saved state and help."""

import doctest
import inspect
import pickle
import re
from dataclasses import KW_ONLY
from typing import Annotated, Literal

import numpy as np
import pytest
from dask.base import tokenize
from sklearn.base import clone

import widemargin as wm
from tests.properties.problems import Shape, problem_for
from tests.properties.table import TABLE
from widemargin.protocol.estimator import Estimator, MatrixEstimator, declared
from widemargin.protocol.parameters import Bounds
from widemargin.protocol.state import SavedState, cache, saved

PUBLIC = [getattr(home, name) for home in (wm, wm.maps) for name in home.__all__]
DECLARED = [each for each in PUBLIC if isinstance(each, type) and issubclass(each, Estimator)]
MODELS = {name: each.model for name, each in TABLE.items() if isinstance(each.model, Estimator)}

X = np.random.default_rng(0).random((36, 3))
Y = (3 * X[:, 0]).astype(int)


def entries(cls, section):
    """Name -> its text, in one section of the help."""
    text = inspect.getdoc(cls).partition(f"{section}\n{'-' * 10}\n")[2].partition("\n\n")[0]
    return dict(re.findall(r"^(\w+) : .+\n    (.*)", text, re.MULTILINE))


@pytest.mark.parametrize("thing", [*DECLARED, wm.cost_scorer])
def test_the_example_runs(thing):
    example = doctest.DocTestParser().get_doctest(thing.__doc__, {}, thing.__name__, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > 0
    assert failed == 0


@pytest.mark.parametrize("cls", DECLARED)
def test_the_help_explains_each_parameter(cls):
    assert list(entries(cls, "Parameters")) == list(inspect.signature(cls).parameters)
    assert all(entries(cls, "Parameters").values())
    assert "Annotated" not in str(inspect.signature(cls))


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_the_help_explains_what_a_fit_leaves(model):
    fitted = clone(model).fit(*problem_for(model, Shape())[:2])
    left = {name for name in vars(fitted) if name.endswith("_") and not name.startswith("_")}
    explained = entries(type(model), "Attributes")
    assert left <= explained.keys()
    assert all(explained.values())


@pytest.mark.parametrize("cls", DECLARED)
def test_each_default_is_allowed(cls):
    """A fit does not check a parameter that is still at its default."""
    for parameter in cls._declared.values():
        parameter.check(parameter.default)


class Narrow(wm.SVC):
    def __init__(self, width=1.0, C=2.0):
        super().__init__(C=C)
        self.width = width


def test_a_subclass_may_have_a_constructor_of_its_own():
    model = clone(Narrow(width=3))
    assert model.get_params() == {"C": 2.0, "width": 3}
    np.testing.assert_array_equal(model.fit(X, Y).dual_coef_, wm.SVC(C=2).fit(X, Y).dual_coef_)
    with pytest.raises(wm.InputError, match="C must be a number above 0"):
        Narrow(C=-1).fit(X, Y)


def test_a_model_is_more_than_its_parameters():
    first, second = wm.Ridge().fit(X, X[:, 0]), wm.Ridge().fit(X, X[:, 1])
    assert len({first, second}) == 2
    assert tokenize(first) != tokenize(second)


@declared
class Centre(MatrixEstimator):
    """Finds the middle of the rows."""

    kind: Annotated[Literal["mean", "median"], "Which middle."] = "mean"
    _: KW_ONLY
    rows: Annotated[int | float | None, Bounds(at_least=2), "How many."] = None
    scale: Annotated[Literal["auto"] | float, Bounds(above=0), "The unit."] = "auto"
    quiet: Annotated[bool, "Say nothing."] = True

    centre_: np.ndarray = saved("middle", "The middle.", shape=("features",))
    _seen: dict = cache()

    def fit(self, X):
        self._check_parameters()
        self.n_features_in_, self.centre_, self._seen = X.shape[1], X.mean(axis=0), {"rows": X}
        return self


@pytest.mark.parametrize(
    ("name", "allowed", "refused"),
    [
        ("kind", ["median"], ["mode", None, np.array([1, 2])]),
        ("rows", [2, np.int8(9), 0.5, 1.0], [1, 0.0, 2.0, "all"]),
        ("scale", [1, 0.1], [0, np.inf, np.nan, None, "x"]),
        ("quiet", [False, 0, np.True_], [2, None, "no"]),
    ],
)
def test_the_type_and_bounds_are_the_check(name, allowed, refused):
    for value in allowed:
        Centre(**{name: value}).fit(X)
    for value in refused:
        with pytest.raises(wm.InputError, match=f"^{name}.* must be"):
            Centre(**{name: value}).fit(X)


def test_parameters_are_inherited_and_can_take_another_default():
    @declared
    class Trimmed(Centre):
        _: KW_ONLY
        trim: Annotated[float, Bounds(at_least=0), "The share to leave out."] = 0.1
        quiet: Annotated[bool, "Say nothing."] = False

    own, inherited = {"trim": 0.1, "quiet": False}, {"rows": None, "scale": "auto"}
    assert list(inspect.signature(Trimmed).parameters) == ["kind", *own, *inherited]
    assert Trimmed("median").get_params() == {"kind": "median"} | own | inherited
    assert Centre().quiet
    with pytest.raises(TypeError, match="positional"):
        Trimmed("median", 0.2)
    with pytest.raises(wm.InputError, match="scale must be"):
        Trimmed(scale=0).fit(X)


def test_the_fitted_fields_are_the_saved_state():
    assert not hasattr(Centre(), "centre_")
    model = Centre("median").fit(X)
    assert pickle.loads(pickle.dumps(model))._seen == {} != model._seen
    assert model._export_state().keys() == {"middle"}
    model._import_state(SavedState({"middle": np.ones(3)}))
    assert model.centre_.tolist() == [1, 1, 1]
    for state in ({}, {"middle": np.ones(2)}, {"middle": np.full(3, np.nan)}, {"middle": "x"}):
        with pytest.raises(wm.ModelFileError, match="middle"):
            model._import_state(SavedState(state))
