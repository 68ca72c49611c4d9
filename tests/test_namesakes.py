"""A class with scikit-learn's name lacks only what is listed here.

docs/migrating.md tells users those differences that matter.
"""

import inspect
import warnings

import numpy as np
import pytest
import sklearn
from packaging.version import Version
from sklearn.svm import SVC

import widemargin as wm
from tests.test_versions import pins

# Not `all_estimators`, which scikit-learn 1.6.0 cannot run beside a recent SciPy.
MODULES = [getattr(sklearn, name) for name in sklearn.__all__]
THEIRS = {n: c for m in MODULES for n, c in vars(m).items() if inspect.isclass(c)}
OURS = {n: getattr(home, n) for home in (wm, wm.maps) for n in home.__all__ if n in THEIRS}
PINNED, INSTALLED = pins("constraints.txt")["scikit-learn"], Version(sklearn.__version__)
X, Y = np.random.default_rng(0).random((60, 4)), np.arange(60) % 2

# "name=" is a parameter, "method(name)" an argument, and a bare name a method or an attribute.
_TREE = "splitter= monotonic_cst= apply(check_input) decision_path(check_input) fit(check_input) "
_TREE += "predict(check_input)"
_FOREST = "monotonic_cst= estimator_"
_BOOSTING = "ccp_alpha= criterion= init= init_ min_weight_fraction_leaf="
LACKS = {
    "DecisionTreeClassifier": f"{_TREE} predict_proba(check_input)",
    "DecisionTreeRegressor": _TREE,
    "RandomForestClassifier": _FOREST,
    "RandomForestRegressor": _FOREST,
    "GradientBoostingClassifier": _BOOSTING,
    "GradientBoostingRegressor": _BOOSTING,
    "LogisticRegression": "set_callbacks",
    "SGDClassifier": "early_stopping= epsilon= validation_fraction= fit(coef_init) "
    "fit(intercept_init)",
}
# What scikit-learn has dropped between the oldest version that is allowed and the pinned one.
LACKS_OF_OLDER = {"LogisticRegression": "multi_class=", "AdaBoostClassifier": "algorithm="}
# Some attributes exist only with these.
OPTIONS = {"n_estimators": 20, "oob_score": True, "subsample": 0.5, "fit_inverse_transform": True}
OPTIONS |= {"return_train_score": True, "random_state": 0}


def surface(kind, options):
    """The public names of a fitted model."""
    model = kind(SVC(), {"C": [1, 2]}) if kind.__name__ == "GridSearchCV" else kind()
    model.set_params(**options).fit(X, Y)
    names = {f"{name}=" for name in model.get_params(deep=False)}
    for name in dir(model):
        if name.startswith("_") or not hasattr(model, name):
            continue
        if inspect.isroutine(member := getattr(model, name)):
            arguments = inspect.signature(member).parameters.values()
            named = [a.name for a in arguments if a.kind not in (a.VAR_KEYWORD, a.VAR_POSITIONAL)]
            names.add(name)
            if not name.endswith("_request"):  # those repeat the arguments of other methods
                names.update(f"{name}({argument})" for argument in named)
        elif name.endswith("_"):
            names.add(name)
    return names


def test_only_namesakes_are_listed():
    assert LACKS.keys() | LACKS_OF_OLDER.keys() <= OURS.keys()


@pytest.mark.parametrize("name", OURS)
def test_a_namesake_lacks_just_what_is_listed(name):
    shared = inspect.signature(THEIRS[name]).parameters
    options = {key: value for key, value in OPTIONS.items() if key in shared}
    with warnings.catch_warnings(action="ignore"):
        theirs, ours = surface(THEIRS[name], options), surface(OURS[name], options)
    lacks = theirs - ours
    lacks = {x for x in lacks if "(" not in x or x.partition("(")[0] not in lacks}
    listed = set(LACKS.get(name, "").split())
    if INSTALLED < PINNED:
        listed.update(LACKS_OF_OLDER.get(name, "").split())
    assert not lacks - listed, "add these, or list them here and in docs/migrating.md"
    if INSTALLED == PINNED:
        assert not listed - lacks, "these are listed, but are no longer lacking"
