"""Cross-fitting of scikit-learn learners."""

from typing import Any

import numpy as np

from bayes_sens.study.sample import Sample


def check_learner(option: str, learner: Any, binary: bool) -> None:
    from sklearn.base import is_classifier

    if isinstance(learner, type) or not all(hasattr(learner, part) for part in ("fit", "get_params")):
        raise TypeError(
            f"{option} must be a scikit-learn learner, such as LogisticRegression(); got {learner!r}."
        )
    name = type(learner).__name__
    if not hasattr(learner, "predict_proba") and (is_classifier(learner) or option == "propensity_model"):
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
        order = rng.permutation(sample.canonical_order)
        order = order[np.argsort(sample.treated[order], kind="stable")]
        fold = np.argsort(order) % folds
    if min(len(np.unique(fold[arm])) for arm in (sample.treated, ~sample.treated)) < 2:
        raise ValueError(
            "Cross-fitting needs each arm in two folds or more. Use the default models, or more data."
        )
    return fold


def cross_fit(
    learner: Any,
    design: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    rows: np.ndarray,
    folds: np.ndarray,
    binary: bool,
) -> np.ndarray:
    """Predict each fold from a copy of the learner trained on `rows` of the other folds."""
    from sklearn.base import clone

    learner = clone(learner)
    unseeded = [
        key for key, value in learner.get_params().items() if key.endswith("random_state") and value is None
    ]
    learner.set_params(**dict.fromkeys(unseeded, 0))
    order = np.lexsort([weight, y, *design.T])  # learners that subsample depend on the order of rows
    predictions = np.empty(len(y))
    for fold in np.unique(folds):
        train, held_out = order[(rows & (folds != fold))[order]], folds == fold
        if np.ptp(y[train]) == 0:
            predictions[held_out] = y[train[0]]
            continue
        weights = {weight_parameter(learner): weight[train] / weight[train].mean()} if np.ptp(weight) else {}
        model = clone(learner).fit(design[train], y[train], **weights)
        if hasattr(model, "predict_proba"):
            predictions[held_out] = model.predict_proba(design[held_out])[:, 1]
        else:
            predictions[held_out] = model.predict(design[held_out])
    if not np.isfinite(predictions).all() or (binary and np.abs(predictions - 0.5).max() > 0.5 + 1e-12):
        raise ValueError(
            f"{type(learner).__name__} predicted values from {predictions.min():g} to {predictions.max():g}. "
            "Predictions must be finite, and between 0 and 1 for a binary outcome: use a classifier for one."
        )
    return predictions


def weight_parameter(learner: Any) -> str:
    """Return the argument of `fit` that carries weights to the model inside any pipelines and searches."""
    from sklearn.utils.validation import has_fit_parameter

    if hasattr(learner, "steps"):
        name, last = learner.steps[-1]
        return f"{name}__{weight_parameter(last)}"
    if has_fit_parameter(learner, "sample_weight"):
        return "sample_weight"
    if hasattr(learner, "refit"):
        return weight_parameter(learner.estimator)
    raise ValueError(
        f"{type(learner).__name__} takes no sample_weight, which weights and the bootstrap need. "
        "Use a learner that does."
    )
