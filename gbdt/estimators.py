"""scikit-learn estimators: `train` fits them, and the `Model` in ``model_`` does the rest."""

# mypy: disable-error-code="import-untyped", allow-subclassing-any

import copy
import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Concatenate, ParamSpec, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.metrics import d2_pinball_score, r2_score

from gbdt.auto.parameters import Parameters, read_parameters
from gbdt.auto.train import train
from gbdt.dataset.dataset import read_dataset, tidy
from gbdt.dataset.roles import split_roles
from gbdt.dataset.targets import (
    read_label_flags,
    read_lifetimes,
    read_numbers,
    read_weights,
    same_labels,
)
from gbdt.fit.monitor import Callback
from gbdt.losses import BY_NAME, LogLoss, Loss
from gbdt.losses.lifetimes import Lifetimes
from gbdt.losses.metrics import ndcg
from gbdt.model.arguments import Unsaved, setting_from_json, setting_to_json
from gbdt.model.file import load
from gbdt.model.model import Model
from gbdt.runtime.arrays import Doubles
from gbdt.runtime.files import File, name_of
from gbdt.runtime.rows import Rows
from gbdt.runtime.thread_pool import ThreadPool
from gbdt.table.table import DenseTable

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
EstimatorClass = TypeVar("EstimatorClass", bound=type[Parameters])


def _model_method(
    method: Callable[Concatenate[Model, Arguments], Result], name: str | None = None
) -> Callable[Concatenate["_Estimator", Arguments], Result]:
    """Offer a method of `Model`, with the signature that `help` and metadata routing read."""

    @functools.wraps(method)
    def offered(self: "_Estimator", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        model = self._fitted_model()
        model.n_jobs = self.n_jobs  # The one parameter that matters after the fit.
        try:
            return method(model, *args, **kwargs)
        except ValueError as error:
            # scikit-learn requires its own wording for a table of the wrong width.
            if (ours := "the model is expecting") in str(error):
                error.args = (str(error).replace(ours, f"{type(self).__name__} is expecting"),)
            raise

    offered.__name__ = name or method.__name__  # scikit-learn tells scores apart by this name.
    return offered


def _decision_function(self: Model, X: Any, *, offset: Any = None) -> Doubles:
    """Each class's score; for two classes, one score that is positive for the second."""
    raw = self.predict_raw(X, offset=offset)
    return raw - self.raw_threshold if raw.ndim == 1 else raw


def _model_attribute(name: str) -> Any:
    """Offer an attribute of `Model`, read-only."""
    return property(lambda self: getattr(self._fitted_model(), name), doc=f"``model_.{name}``")


def _explained(cls: EstimatorClass) -> EstimatorClass:
    """Give an estimator the documentation of `train`'s parameters, and its hints for typos."""
    construct, names = cls.__init__, {field.name for field in fields(cls)}

    @functools.wraps(construct)
    def checked(self: Any, **parameters: Any) -> None:
        if unknown := parameters.keys() - names:
            read_parameters(dict.fromkeys(sorted(unknown)))  # Raises, and suggests a name.
        construct(self, **parameters)

    cls.__init__ = checked  # type: ignore[method-assign]
    shared = inspect.cleandoc(Parameters.__doc__ or "")
    cls.__doc__ = inspect.cleandoc(cls.__doc__ or "").replace("{parameters}", shared)
    return cls


class _Estimator(Parameters, BaseEstimator):
    """What all estimators share. The only fitted state is ``model_``, so a fit is all or none."""

    _kind: ClassVar[str]  # Names the estimator in files and errors, for subclasses too.
    model_: Model

    predict = _model_method(Model.predict)
    predict_raw = _model_method(Model.predict_raw)
    predict_interval = _model_method(Model.predict_interval)
    predict_survival = _model_method(Model.predict_survival)
    staged_predict = _model_method(Model.staged_predict)
    apply = _model_method(Model.apply)
    shap_values = _model_method(Model.shap_values)
    shap_interaction_values = _model_method(Model.shap_interaction_values)
    explain = _model_method(Model.explain)
    permutation_importance = _model_method(Model.permutation_importance)
    feature_importances = _model_method(Model.feature_importances)
    evaluate = _model_method(Model.evaluate)
    summary = _model_method(Model.summary)
    terms = _model_method(Model.terms)
    tree_table = _model_method(Model.tree_table)
    encode = _model_method(Model.encode)
    to_onnx = _model_method(Model.to_onnx)
    to_sql = _model_method(Model.to_sql)
    to_treelite = _model_method(Model.to_treelite)

    baseline = _model_attribute("baseline")
    expected_value = _model_attribute("expected_value")
    history = _model_attribute("history")
    leaf_errors = _model_attribute("leaf_errors")
    link = _model_attribute("link")
    is_multilabel = _model_attribute("is_multilabel")
    margins = _model_attribute("margins")
    metadata = _model_attribute("metadata")
    n_averaged_rounds = _model_attribute("n_averaged_rounds")
    n_outputs = _model_attribute("n_outputs")
    n_rounds = _model_attribute("n_rounds")
    needs_offset = _model_attribute("needs_offset")
    parameters = _model_attribute("parameters")
    profile = _model_attribute("profile")
    raw_threshold = _model_attribute("raw_threshold")
    round_ends = _model_attribute("round_ends")
    schema = _model_attribute("schema")
    survival = _model_attribute("survival")
    timings = _model_attribute("timings")
    validation = _model_attribute("validation")
    trees = _model_attribute("trees")
    trees_per_round = _model_attribute("trees_per_round")

    @property
    def n_estimators_(self) -> int:
        """The rounds that were kept."""
        return self._fitted_model().n_rounds

    @property
    def n_features_in_(self) -> int:
        """The number of columns at fit."""
        return self._fitted_model().schema.n_columns

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The column names at fit. Absent if ``X`` had none, or they were not text."""
        schema = self._fitted_model().schema
        if schema.names is None or not schema.has_text_names:
            raise AttributeError("There is no feature_names_in_, since X had no text for names.")
        return np.array(schema.names, object)

    @property
    def feature_importances_(self) -> Doubles:
        """Each column's share of the total gain."""
        return self.feature_importances()

    def save(self, path: File) -> None:
        """Write the model and the parameters as one file, for `load` or `gbdt.load`."""
        model = copy.copy(self._fitted_model())
        settings = {
            field.name: setting_to_json(getattr(self, field.name)) for field in fields(self)
        }
        model.metadata = model.metadata | {"estimator": {"kind": self._kind, "settings": settings}}
        model.save(path)

    @classmethod
    def load(cls, path: File) -> Self:
        """Restore a fitted estimator from the file that `save` wrote.

        A file holds no code. If a parameter was your own function or loss, the estimator
        predicts as before, but refuses to fit until you set that parameter again.
        """
        model = load(path)
        try:
            estimator = cls(**cls._saved_settings(model))
        except (ArithmeticError, TypeError, ValueError) as error:
            raise ValueError(f"Cannot load {name_of(path)} as a {cls.__name__}: {error}") from error
        model.metadata.pop("estimator", None)
        model.n_jobs = estimator.n_jobs
        estimator.model_ = model
        return estimator

    @classmethod
    def _saved_settings(cls, model: Model) -> dict[str, Any]:
        kind = "GBDTRegressor" if model.classes is None else "GBDTClassifier"
        match model.metadata.get("estimator"):
            case None:
                settings = {"loss": {"unsaved": "the settings of a model saved by itself"}}
            case {"kind": str(kind), "settings": dict(settings)}:
                pass
            case _:
                raise ValueError("its record of the estimator is damaged. Try gbdt.load.")
        if kind != cls._kind or (model.classes is None) == issubclass(cls, ClassifierMixin):
            raise ValueError(f"it holds a {kind}. Use {kind}.load or gbdt.load.")
        return {name: setting_from_json(data) for name, data in settings.items()}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _fitted_model(self) -> Model:
        try:
            return self.model_
        except AttributeError:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit or load first."
            ) from None

    def _chosen_loss(self) -> Loss | None:
        """The loss, or None if the parameter is not valid, which `train` will explain."""
        if isinstance(self.loss, str):
            return BY_NAME[self.loss]() if self.loss in BY_NAME else None
        return self.loss if isinstance(self.loss, Loss) else None

    def _check_parameters(self) -> None:
        for field in fields(self):
            if isinstance(value := getattr(self, field.name), Unsaved):
                raise ValueError(
                    f"This estimator was loaded from a file that could not hold its {field.name} "
                    f"({value.description}). Call set_params({field.name}=...) before you refit."
                )
        if (loss := self._chosen_loss()) is not None:
            kind = "GBDTClassifier" if loss.has_classes else "GBDTRegressor"
            if loss.needs_queries:
                kind = "GBDTRanker"
            if kind != self._kind:
                raise ValueError(
                    f"loss={self.loss!r} is not a loss for {type(self).__name__}. "
                    f"Use {kind}, or another loss."
                )

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        group: Any = None,
        offset: Any = None,
        eval_set: Any = None,
        callbacks: Sequence[Callback] | None = None,
    ) -> Self:
        """Fit to ``y``. The arguments are `gbdt.train`'s.

        A regressor takes numbers, with a column per target. A classifier takes labels, or a 0/1
        column for each. A ranker takes the grades within each ``group``.
        """
        self._check_parameters()
        if isinstance(self, ClassifierMixin) and _is_column_vector(y):
            message = "A column-vector y was passed when a 1d array was expected. Flatten y."
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        per_row = {"sample_weight": sample_weight, "offset": offset, "group": group}
        parameters = {field.name: getattr(self, field.name) for field in fields(Parameters)}
        try:
            self.model_ = train(
                X, y, **per_row, eval_set=eval_set, callbacks=callbacks, **parameters
            )
        except KeyboardInterrupt as interrupt:
            if (model := getattr(interrupt, "model", None)) and model.n_rounds:
                self.model_ = model
                interrupt.add_note("The estimator is fitted with them.")
            raise
        return self


@_explained
@dataclass(kw_only=True, repr=False, eq=False)
class GBDTRegressor(RegressorMixin, _Estimator):
    """Gradient-boosted trees that predict one or several numbers.

    {parameters}
    """

    _kind = "GBDTRegressor"

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The coefficient of determination, R², averaged over the targets.

        For several quantiles it is D², the share of the pinball loss explained, averaged over them.
        For survival it is the concordance.
        """
        X, y, sample_weight, offset = _split(X, y=y, sample_weight=sample_weight, offset=offset)
        if self.survival:
            risk = BY_NAME[self.survival.loss].risk_sign * self.predict_raw(X, offset=offset)
            lifetimes = Lifetimes(read_lifetimes(y, "y", len(risk), Rows(len(risk))).T)
            weights = _weights_or_ones(sample_weight, len(risk))
            return lifetimes.concordance(risk, weights / weights.max())
        predicted, levels = self.predict(X, offset=offset), self.parameters.get("quantile")
        y = read_numbers(y, "y", len(predicted))
        sample_weight = _weights_or_ones(sample_weight, len(y))
        if not isinstance(levels, list) or len(levels) == 1:
            return float(r2_score(y, predicted, sample_weight=sample_weight))
        scores = [
            d2_pinball_score(y, column, sample_weight=sample_weight, alpha=level)
            for level, column in zip(sorted(levels), predicted.T, strict=True)
        ]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = getattr(self._chosen_loss(), "link", None) == "exp"
        return tags


@_explained
@dataclass(kw_only=True, repr=False, eq=False)
class GBDTClassifier(ClassifierMixin, _Estimator):
    """Gradient-boosted trees that predict one of two or more classes.

    {parameters}
    """

    loss: str | Loss = "log_loss"

    _kind = "GBDTClassifier"

    predict_proba = _model_method(Model.predict_proba)
    staged_predict_proba = _model_method(Model.staged_predict_proba)
    threshold = _model_attribute("threshold").setter(
        lambda self, value: setattr(self._fitted_model(), "threshold", value)
    )
    decision_function = _model_method(_decision_function, "decision_function")
    classes = classes_ = _model_attribute("classes")

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """The share of rows whose label is predicted, or all of whose labels are."""
        X, y, sample_weight, offset = _split(
            X, has_classes=True, y=y, sample_weight=sample_weight, offset=offset
        )
        predicted = self.predict(X, offset=offset)
        is_right = (
            _same_flags(y, predicted)
            if self.is_multilabel
            else same_labels(y, predicted, self.classes_)
        )
        weights = _weights_or_ones(sample_weight, len(is_right))
        return float(np.average(is_right, weights=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        loss = self._chosen_loss()
        tags.classifier_tags.multi_class = type(loss) is LogLoss
        tags.classifier_tags.multi_label = type(loss) is LogLoss and self.ensemble != "forest"
        return tags


@_explained
@dataclass(kw_only=True, repr=False, eq=False)
class GBDTRanker(_Estimator):
    """Gradient-boosted trees whose scores put each query's most relevant rows first.

    {parameters}
    """

    loss: str | Loss = "lambdarank"

    _kind = "GBDTRanker"

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, group: Any = None, offset: Any = None
    ) -> float:
        """The mean NDCG@10 of the queries."""
        if group is None:
            raise ValueError("A ranker's score needs group, one query id per row.")
        X, y, sample_weight, group, offset = _split(
            X, y=y, sample_weight=sample_weight, group=group, offset=offset
        )
        scores = self.predict(X, offset=offset)
        table, rows = DenseTable([scores], len(scores)), Rows(len(scores))
        grades = read_numbers(y, "y", len(scores))
        dataset = read_dataset(table, rows, grades, sample_weight, group=group)
        dataset = tidy(dataset, has_queries=True)
        return ndcg(dataset, dataset.table.column(0)[None].astype(float), 10, ThreadPool(1))


def _split(X: Any, has_classes: bool = False, **per_row: Any) -> tuple[Any, ...]:
    """The input columns, and then the values of each of ``per_row``."""
    X, per_row = split_roles(X, per_row, has_classes=has_classes)
    return X, *per_row.values()


def _same_flags(y: Any, predicted: NDArray[Any]) -> NDArray[np.bool_]:
    flags = read_label_flags(y, "y", len(predicted))
    if flags.shape != predicted.shape:
        raise ValueError(f"y needs a column for each of the {predicted.shape[1]} labels.")
    return np.asarray((flags == predicted).all(axis=1))


def _is_column_vector(y: Any) -> bool:
    if isinstance(y, list | tuple):
        return bool(y) and isinstance(y[0], list) and len(y[0]) == 1
    return tuple(getattr(y, "shape", ()))[1:] == (1,)


def _weights_or_ones(weights: Any, n_rows: int) -> Doubles:
    return np.ones(n_rows) if weights is None else read_weights(weights, n_rows)
