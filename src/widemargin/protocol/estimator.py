"""An estimator is declared once: as a dataclass of its parameters and its fitted fields.

Its constructor, its checks, its saved state and its help follow from that. `parameters.py` and
`state.py` say how each kind of field is written, and `shared.py` has the common parameters.
"""

import contextlib
import dataclasses
import inspect
from typing import Any, ClassVar, TypeVar, dataclass_transform

import numpy as np
from sklearn.utils import Tags

from widemargin.protocol.bases import BaseEstimator, ClassifierMixin
from widemargin.protocol.docstrings import with_sections
from widemargin.protocol.inputs import unchanged_on_failure
from widemargin.protocol.parameters import Parameter, check_scalars
from widemargin.protocol.state import Field, SavedState, cache, fitted, saved
from widemargin.runtime.limits import thread_count
from widemargin.runtime.progress import Monitor, monitored
from widemargin.solvers.solution import Certificate

CLASS_PRIOR = "Each class's share of the training weight, class weights included."


class Estimator(BaseEstimator):
    """Fitted fields are inherited from every base, and parameters from those with `@declared`."""

    _declared: ClassVar[dict[str, Parameter]] = {}
    _fitted_fields: ClassVar[dict[str, Field]] = {}
    _own_fields: ClassVar[dict[str, Field]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        """Take the fitted fields off the class, since an estimator lacks them until its fit."""
        super().__init_subclass__(**options)
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Field)}
        for name, field in own.items():
            own[name] = dataclasses.replace(field, type=inspect.get_annotations(cls)[name])
            delattr(cls, name)
        cls._own_fields, cls._fitted_fields = own, {}
        for base in reversed(cls.__mro__):
            cls._fitted_fields |= vars(base).get("_own_fields", {})

    @property
    def _threads(self) -> int:
        return thread_count(self.n_jobs)

    def _monitored(self) -> contextlib.AbstractContextManager[Monitor]:
        return monitored(type(self).__name__, self.max_time, self.verbose)

    def _checked_fit(self) -> contextlib.AbstractContextManager[None]:
        """Around a fit: checks the parameters, and leaves the earlier model whole on a failure."""
        self._check_parameters()
        return unchanged_on_failure(self)

    def _check_parameters(self) -> None:
        """A subclass adds the rules that tie one parameter to another."""
        for name, parameter in self._declared.items():
            if (value := getattr(self, name)) is not parameter.default:
                parameter.check(value)

    def _export_state(self) -> dict[str, Any]:
        """A subclass adds what is not saved just as it is held."""
        held, state = vars(self), {}
        for name, field in self._fitted_fields.items():
            if field.key is not None and (name in held or field.if_unset != "omit"):
                state[field.key] = held.get(name) if field.if_unset else held[name]
        return state

    def _import_state(self, state: SavedState) -> None:
        """A subclass reads what it added, and checks that the fields agree with each other."""
        check_scalars(self, *(name for name, each in self._declared.items() if each.is_scalar))
        for name, field in self._fitted_fields.items():
            if field.is_cache:
                setattr(self, name, {})
            elif field.key is not None and not (field.if_unset and state.lacks(field.key)):
                setattr(self, name, field.load(state, field.key))

    def _forget(self, *names: str) -> None:
        """Drop the fields that the last fit may have set, and this one may not."""
        for name in names:
            self.__dict__.pop(name, None)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return state | {
            n: {} for n, field in self._fitted_fields.items() if field.is_cache and n in state
        }


class MatrixEstimator(Estimator):
    """Reads X itself, dense or sparse, where a meta-estimator would only pass it on."""

    n_features_in_: int = fitted("The number of features that `fit` saw.")
    feature_names_in_: np.ndarray = fitted("The features' names, if X was a data frame.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _import_state(self, state: SavedState) -> None:
        state.lengths["features"] = width = vars(self).get("n_features_in_", 0)
        state.require(width > 0, "it has no features")
        super()._import_state(state)


class KeepsMeans(MatrixEstimator):
    """`check_features` records the features' means, which `explain` compares a row with."""

    _means: np.ndarray = saved("feature_means", shape=("features",), if_unset="omit")


class Classifier(ClassifierMixin, MatrixEstimator):
    classes_: np.ndarray = saved("classes", "The labels, sorted.", read=SavedState.classes)


class WeightedClassifier(Classifier):
    """Records its classes' frequencies. The earliest model files do not have them."""

    class_prior_: np.ndarray = saved(
        "class_prior", CLASS_PRIOR, read=SavedState.shares, if_unset="omit"
    )


class Certified(MatrixEstimator):
    certificate_: Certificate = saved(
        "certificate", "The primal and dual objectives, their gap, and whether the fit converged."
    )


class HasCost(MatrixEstimator):
    """Has a `C`, and under `warm_start` can begin from its fit at another."""


def takes(model: object, parameter: str) -> bool:
    """Whether the model declares this parameter."""
    return isinstance(model, Estimator) and parameter in model._declared


Declared = TypeVar("Declared", bound=type[Estimator])


@dataclass_transform(eq_default=False, field_specifiers=(saved, fitted, cache, dataclasses.field))
def declared(cls: Declared) -> Declared:
    """Make the constructor from the class's parameters, if it lists any, and complete its help."""
    positional, named = _annotations(cls)
    if (positional | named).keys() - cls._own_fields.keys():
        cls.__annotations__ = positional | {"_": dataclasses.KW_ONLY} | named
        for name in cls._own_fields:
            setattr(cls, name, dataclasses.field(init=False))
        made: Any = dataclasses.dataclass(eq=False, repr=False)(cls)
        fields = dataclasses.fields(made)
        cls._declared = {f.name: Parameter(f.name, f.type, f.default) for f in fields if f.init}
        cls.__init__.__annotations__ |= {name: each.type for name, each in cls._declared.items()}
        # Dask and pandas take a dataclass to be no more than its fields. They would rebuild a
        # model without its fit, or give two different models the same key.
        for name in ("__dataclass_fields__", "__dataclass_params__", "__match_args__"):
            delattr(cls, name)
    cls.__doc__ = with_sections(cls, cls._declared, cls._fitted_fields)
    return cls


def _annotations(cls: type[Estimator]) -> tuple[dict[str, object], dict[str, object]]:
    """The class's own, then its declared bases' parameters: the positional, and the keyword-only.

    A dataclass would inherit them by itself, from the attributes that `declared` takes away.
    """
    positional: dict[str, object] = {}
    named: dict[str, object] = {}
    for owner in cls.__mro__:
        group = positional
        for name, annotation in inspect.get_annotations(owner).items():
            if annotation is dataclasses.KW_ONLY:
                group = named
            elif owner is cls or name in vars(owner).get("_declared", ()):
                group.setdefault(name, annotation)
    return positional, named
