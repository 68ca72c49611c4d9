"""Large-margin and kernel methods that are fast and prove their optimum.

Importing this package loads nothing heavy: each name is imported on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Public name -> its module. The model file accepts the estimators that are listed here.
_HOMES = {
    "SVC": "models.svm.svc",
    "NuSVC": "models.svm.svc",
    "SVR": "models.svm.svr",
    "NuSVR": "models.svm.svr",
    "OneClassSVM": "models.svm.one_class",
    "LinearSVC": "models.linear.svc",
    "LinearSVR": "models.linear.svr",
    "LogisticRegression": "models.linear.logistic",
    "Ridge": "models.linear.ridge",
    "RidgeClassifier": "models.linear.ridge",
    "GridSearchCV": "search.grid",
    "BlendClassifier": "search.blend",
    "BlendRegressor": "search.blend",
    "AutoClassifier": "auto.estimators",
    "AutoRegressor": "auto.estimators",
    "SGDClassifier": "models.sgd",
    "MLPClassifier": "models.perceptron",
    "KernelRidge": "models.gram.ridge",
    "KernelRidgeClassifier": "models.gram.ridge",
    "KernelRidgeCV": "models.gram.ridge_cv",
    "KernelRidgeClassifierCV": "models.gram.ridge_cv",
    "MetricKernelClassifier": "models.gram.metric",
    "MetricKernelRegressor": "models.gram.metric",
    "KernelNeighborsClassifier": "models.gram.neighbors",
    "KernelNeighborsRegressor": "models.gram.neighbors",
    "KernelPCA": "models.gram.pca",
    "DecisionTreeClassifier": "models.trees.decision",
    "DecisionTreeRegressor": "models.trees.decision",
    "RandomForestClassifier": "models.trees.forest",
    "RandomForestRegressor": "models.trees.forest",
    "GradientBoostingClassifier": "models.trees.gradient_boosting",
    "GradientBoostingRegressor": "models.trees.gradient_boosting",
    "AdaBoostClassifier": "models.trees.adaboost",
    "CostSensitiveClassifier": "decision.classifier",
    "cost_scorer": "decision.scoring",
    "BayesClassifier": "models.bayes.classifier",
    "InputError": "runtime.errors",
    "ModelFileError": "runtime.errors",
    "NotSeparableError": "runtime.errors",
    "explain": "reasons.explanation",
    "load": "storage.model_file",
    "save": "storage.model_file",
    "export": "storage.export.formats",
    "read_chunks": "readers.out_of_core.chunks",
    "read_svmlight": "readers.svmlight.reader",
    "write_svmlight": "readers.svmlight.writer",
}
_PACKAGES = ("kernels", "maps", "plot", "vision")

__all__ = [*_HOMES, *_PACKAGES]

if TYPE_CHECKING:
    from widemargin import kernels as kernels
    from widemargin import maps as maps
    from widemargin import plot as plot
    from widemargin import vision as vision
    from widemargin.auto.estimators import AutoClassifier as AutoClassifier
    from widemargin.auto.estimators import AutoRegressor as AutoRegressor
    from widemargin.decision.classifier import CostSensitiveClassifier as CostSensitiveClassifier
    from widemargin.decision.scoring import cost_scorer as cost_scorer
    from widemargin.models.bayes.classifier import BayesClassifier as BayesClassifier
    from widemargin.models.gram.metric import MetricKernelClassifier as MetricKernelClassifier
    from widemargin.models.gram.metric import MetricKernelRegressor as MetricKernelRegressor
    from widemargin.models.gram.neighbors import (
        KernelNeighborsClassifier as KernelNeighborsClassifier,
    )
    from widemargin.models.gram.neighbors import (
        KernelNeighborsRegressor as KernelNeighborsRegressor,
    )
    from widemargin.models.gram.pca import KernelPCA as KernelPCA
    from widemargin.models.gram.ridge import KernelRidge as KernelRidge
    from widemargin.models.gram.ridge import KernelRidgeClassifier as KernelRidgeClassifier
    from widemargin.models.gram.ridge_cv import KernelRidgeClassifierCV as KernelRidgeClassifierCV
    from widemargin.models.gram.ridge_cv import KernelRidgeCV as KernelRidgeCV
    from widemargin.models.linear.logistic import LogisticRegression as LogisticRegression
    from widemargin.models.linear.ridge import Ridge as Ridge
    from widemargin.models.linear.ridge import RidgeClassifier as RidgeClassifier
    from widemargin.models.linear.svc import LinearSVC as LinearSVC
    from widemargin.models.linear.svr import LinearSVR as LinearSVR
    from widemargin.models.perceptron import MLPClassifier as MLPClassifier
    from widemargin.models.sgd import SGDClassifier as SGDClassifier
    from widemargin.models.svm.one_class import OneClassSVM as OneClassSVM
    from widemargin.models.svm.svc import SVC as SVC
    from widemargin.models.svm.svc import NuSVC as NuSVC
    from widemargin.models.svm.svr import SVR as SVR
    from widemargin.models.svm.svr import NuSVR as NuSVR
    from widemargin.models.trees.adaboost import AdaBoostClassifier as AdaBoostClassifier
    from widemargin.models.trees.decision import DecisionTreeClassifier as DecisionTreeClassifier
    from widemargin.models.trees.decision import DecisionTreeRegressor as DecisionTreeRegressor
    from widemargin.models.trees.forest import RandomForestClassifier as RandomForestClassifier
    from widemargin.models.trees.forest import RandomForestRegressor as RandomForestRegressor
    from widemargin.models.trees.gradient_boosting import (
        GradientBoostingClassifier as GradientBoostingClassifier,
    )
    from widemargin.models.trees.gradient_boosting import (
        GradientBoostingRegressor as GradientBoostingRegressor,
    )
    from widemargin.readers.out_of_core.chunks import read_chunks as read_chunks
    from widemargin.readers.svmlight.reader import read_svmlight as read_svmlight
    from widemargin.readers.svmlight.writer import write_svmlight as write_svmlight
    from widemargin.reasons.explanation import explain as explain
    from widemargin.runtime.errors import InputError as InputError
    from widemargin.runtime.errors import ModelFileError as ModelFileError
    from widemargin.runtime.errors import NotSeparableError as NotSeparableError
    from widemargin.search.blend import BlendClassifier as BlendClassifier
    from widemargin.search.blend import BlendRegressor as BlendRegressor
    from widemargin.search.grid import GridSearchCV as GridSearchCV
    from widemargin.storage.export.formats import export as export
    from widemargin.storage.model_file import load as load
    from widemargin.storage.model_file import save as save


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted([*__all__, "__version__"])
