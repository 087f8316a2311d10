"""What `compare` holds a table's federated model against: scikit-learn's, on the pooled rows."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import ensemble, linear_model, multioutput
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer

from tflite_client import fields
from tflite_client.examples import DataSpec
from tflite_client.tables.preprocessing import DENSE

LINEAR, BOOSTING = "pooled_linear", "pooled_boosting"
_MOST_FOR_TREES, _LEAST_CHANCE = 500, 1e-7
Predict = Callable[[np.ndarray], np.ndarray]


def _blocks(x: np.ndarray, spec: DataSpec) -> list[Any]:
    """The columns that are not embedded, then for each other the ids that a row has."""
    x = np.asarray(x).reshape(len(x), -1)[:, : math.prod(spec.input_shape)]
    named = fields.unpack(x, spec.inputs) if spec.inputs else {DENSE: x}
    dense = (one for name, one in named.items() if name == DENSE or name.startswith("frozen_"))
    blocks = [np.hstack([x[:, :0], *(one.reshape(len(x), -1) for one in dense)])]
    for field in (one for one in spec.inputs or () if one.categories):
        ids = named[field.name].astype(np.int32)
        places = np.nonzero(ids)[0].astype(np.int32), ids[ids > 0]
        shape = len(x), field.categories
        blocks.append(sparse.csr_matrix((np.ones(len(places[0])), places), shape))
    return blocks


def _features(kind: str, train: np.ndarray, spec: DataSpec) -> Callable[[np.ndarray], Any]:
    """TF-IDF for the linear model. Trees take only the commonest words and categories."""
    seen = _blocks(train, spec)[1:]
    weighers = [TfidfTransformer().fit(ids) for ids in seen]
    common = [np.argsort(-ids.getnnz(0), kind="stable")[:_MOST_FOR_TREES] for ids in seen]

    def features(x: np.ndarray) -> Any:
        dense, *others = _blocks(x, spec)
        if kind == BOOSTING or not others:
            kept = (ids[:, places].toarray() for ids, places in zip(others, common, strict=True))
            return np.hstack([dense, *kept])
        weighed = (one.transform(ids) for one, ids in zip(weighers, others, strict=True))
        return sparse.hstack([sparse.csr_matrix(dense), *weighed], "csr")

    return features


def _classifier(kind: str, x: Any, y: np.ndarray, classes: int, seed: int) -> Predict:
    counts = np.bincount(y, minlength=classes)
    model = linear_model.LogisticRegression(max_iter=1000)
    if kind == BOOSTING:  # Its own validation set needs each class twice.
        stops = "auto" if (counts != 1).all() else False
        model = ensemble.HistGradientBoostingClassifier(early_stopping=stops, random_state=seed)
    is_learnable = np.count_nonzero(counts) > 1
    fitted = model.fit(x, y) if is_learnable else None

    def logits(rows: Any) -> np.ndarray:
        chances = np.zeros((rows.shape[0], classes))
        chances[:, counts > 0] = fitted.predict_proba(rows) if fitted is not None else 1
        return np.log(np.maximum(chances, _LEAST_CHANCE))

    return logits


def fit(kind: str, x: np.ndarray, y: np.ndarray, spec: DataSpec, seed: int) -> Predict:
    """With scikit-learn's defaults. It predicts what a task takes: logits, or numbers."""
    features = _features(kind, x, spec)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        if spec.targets == "classes":
            logits = _classifier(kind, features(x), y, spec.num_classes, seed)
            return lambda rows: logits(features(rows))
        if spec.targets == "multilabel":
            each = [_classifier(kind, features(x), one.astype(int), 2, seed) for one in y.T]
            return lambda rows: np.hstack([np.diff(one(features(rows))) for one in each])
        trees = ensemble.HistGradientBoostingRegressor(random_state=seed)
        model = multioutput.MultiOutputRegressor(
            trees if kind == BOOSTING else linear_model.Ridge()
        )
        model.fit(features(x).astype(np.float64), y.astype(np.float64))
        return lambda rows: model.predict(features(rows))
