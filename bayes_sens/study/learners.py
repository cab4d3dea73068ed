"""Cross-fitting of scikit-learn learners."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_sens.core.columns import Covariate
from bayes_sens.core.regression import design_matrix
from bayes_sens.core.selection import Response
from bayes_sens.study.sample import Sample

ROUTED = "by metadata routing"


def check_learner(option: str, learner: Any, binary: bool) -> None:
    from sklearn.base import is_classifier

    if isinstance(learner, type) or not all(hasattr(learner, part) for part in ("fit", "get_params")):
        raise TypeError(
            f"{option} must be a scikit-learn learner, such as LogisticRegression(); got {learner!r}."
        )
    name = type(learner).__name__
    # A stack's default last step gives probabilities, which shows only once it is fitted.
    stacked = is_classifier(learner) and any(
        getattr(p, "final_estimator", 0) is None for p in _parts(learner)
    )
    if not (stacked or hasattr(learner, "predict_proba")) and (
        is_classifier(learner) or option == "propensity_model"
    ):
        raise ValueError(
            f"{option} must give probabilities, but {name} has no predict_proba. "
            "Use a classifier that has, or wrap it in CalibratedClassifierCV."
        )
    if is_classifier(learner) and not binary:
        raise ValueError(
            f"{option} is a classifier ({name}), but the outcome is not 0 or 1. Use a regressor."
        )


def assign_folds(sample: Sample, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Deal people into folds, evenly by arm; a cluster stays together."""
    cluster = sample.records.cluster
    if cluster is not None:
        fold = (rng.permutation(cluster.max() + 1) % folds)[cluster]
    else:
        order = rng.permutation(sample.order)
        order = order[np.argsort(sample.treated[order], kind="stable")]
        fold = np.argsort(order) % folds
    if min(len(np.unique(fold[arm])) for arm in (sample.treated, ~sample.treated)) < 2:
        raise ValueError(
            "Cross-fitting needs each arm in two folds or more. Use the default models, or more data."
        )
    return fold


def cross_fit(
    learner: Any,
    covariates: Mapping[str, Covariate],
    response: Response,
    weight: np.ndarray,
    folds: np.ndarray,
) -> np.ndarray:
    """Predict each fold from a copy of the learner trained on the response's rows in the other folds."""
    from sklearn import config_context
    from sklearn.base import clone

    learner, y, features = _seeded(clone(learner)), response.y, _features(covariates, learner)
    # Sorted, so that the order of a file changes nothing; then shuffled, for the learner's own splits.
    keys: list[Any] = [
        covariate.codes if covariate.values is None else covariate.values for covariate in covariates.values()
    ]
    order = np.random.default_rng(0).permutation(np.lexsort([weight, y, response.rows, folds, *keys]))
    parameter = _weight_parameter(learner) if np.ptp(weight) else None
    predictions = np.empty(len(y))
    with config_context(enable_metadata_routing=parameter == ROUTED):
        if parameter == ROUTED:
            parameter = _request_weights(learner)
        for fold in np.unique(folds):
            train, held_out = order[(response.rows & (folds != fold))[order]], folds == fold
            if np.ptp(y[train]) == 0:
                predictions[held_out] = y[train[0]]
                continue
            weights = {parameter: weight[train] / weight[train].mean()} if parameter else {}
            model = clone(learner).fit(features.iloc[train], y[train], **weights)
            if hasattr(model, "predict_proba"):
                predictions[held_out] = model.predict_proba(features[held_out])[:, 1]
            else:
                predictions[held_out] = np.ravel(model.predict(features[held_out]))
    if not np.isfinite(predictions).all() or (
        response.logistic and np.abs(predictions - 0.5).max() > 0.5 + 1e-12
    ):
        raise ValueError(
            f"{type(learner).__name__} predicted values from {predictions.min():g} to {predictions.max():g}. "
            "Predictions must be finite, and between 0 and 1 for a binary outcome: use a classifier for one."
        )
    return predictions


def _features(covariates: Mapping[str, Covariate], learner: Any) -> pd.DataFrame:
    """Give each covariate a named column. A category that the learner does not ask for by name gets indicators."""
    named, parts = set(_texts(list(learner.get_params().values()))), []
    for name, covariate in covariates.items():
        if covariate.codes is None:
            parts.append(pd.Series(covariate.values, name=name))
        elif name in named:
            levels = pd.Series(covariate.levels)
            as_numbers = pd.to_numeric(levels.replace({"False": "0", "True": "1"}), errors="coerce")
            numeric = as_numbers.is_unique and not as_numbers.hasnans
            column = (
                as_numbers.to_numpy()[covariate.codes]
                if numeric
                else pd.Categorical.from_codes(covariate.codes, levels)
            )
            parts.append(pd.Series(column, name=name))
        else:
            plain = [
                re.sub(r"\W", "_", level) for level in covariate.levels
            ]  # boosting libraries refuse brackets
            labels = plain if len(set(plain)) == len(plain) else range(len(plain))
            parts.append(
                pd.DataFrame(design_matrix([covariate]), columns=[f"{name}={label}" for label in labels])
            )
    return pd.concat(parts, axis=1)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict | pd.Index):
        for item in value:
            yield from _texts(item)


def _parts(learner: Any) -> list[Any]:
    """Return the learner, and every learner and splitter inside it."""
    return [learner, *learner.get_params().values()]


def _seeded(learner: Any) -> Any:
    for part in _parts(learner):
        if getattr(part, "random_state", 0) is None and (
            getattr(part, "shuffle", True) or hasattr(part, "fit")
        ):
            part.random_state = 0
    return learner


def _weight_parameter(learner: Any) -> str:
    """Return the argument of `fit` that carries weights down a pipeline or a search, or ROUTED for an ensemble."""
    from sklearn.utils.validation import has_fit_parameter

    if hasattr(learner, "steps"):
        name, last = learner.steps[-1]
        return ROUTED if (inner := _weight_parameter(last)) == ROUTED else f"{name}__{inner}"
    if hasattr(learner, "refit") and hasattr(learner, "estimator"):
        return _weight_parameter(learner.estimator)
    inside = [part for part in _parts(learner)[1:] if hasattr(part, "predict")]
    if has_fit_parameter(learner, "sample_weight") and not any(hasattr(part, "steps") for part in inside):
        return "sample_weight"
    if not inside:
        raise ValueError(
            f"{type(learner).__name__} takes no sample_weight, which weights need. Use a learner that does."
        )
    if any("__" in _weight_parameter(part) or _weight_parameter(part) == ROUTED for part in inside):
        return ROUTED
    return "sample_weight"


def _request_weights(learner: Any) -> str:
    """Ask scikit-learn's metadata routing to give the weights to every part that takes them."""
    from sklearn.utils.validation import has_fit_parameter

    for part in _parts(learner):
        if hasattr(part, "set_fit_request") and has_fit_parameter(part, "sample_weight"):
            part.set_fit_request(sample_weight=True)
        if hasattr(part, "set_score_request") and not hasattr(part, "refit"):
            part.set_score_request(sample_weight=True)
    return "sample_weight"
