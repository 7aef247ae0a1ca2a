"""The softmax loss, log sum_k exp(scores_k) - scores_label, for the labels 0 to classes - 1."""

import math
from typing import Any

import numpy as np

from dcml_bridge.learners.losses import MAX_WEIGHTS, LinearLoss
from samplers.storage.own_parts import OwnParts
from samplers.toolkit import array_function, as_count, kernel, lean_kernel


class SoftmaxLoss(LinearLoss):
    name = "softmax"
    classifies = True
    is_log_odds = True
    idle_outputs = 1  # adding a number to every class's score changes nothing

    def __init__(self, classes: int | None) -> None:
        self.classes = None if classes is None else as_count("classes", classes, 2, MAX_WEIGHTS)

    def checked_labels(self, y: np.ndarray, shape: tuple[int, ...] | None) -> tuple[np.ndarray, tuple[int, ...]]:
        classes = shape[-1] if shape else self.classes
        if classes is None:
            classes = max(int(y.max()) + 1, 2)
        wrong = np.flatnonzero((y < 0) | (y >= classes) | (y % 1 != 0))
        if wrong.size:
            raise ValueError(
                f"the softmax loss takes the labels 0 to {classes - 1}, but y[{wrong[0]}] is {y[wrong[0]]:g}. "
                "If the first task lacks a class, give their number as classes="
            )
        return y.astype(np.int64), (classes,)

    def sums_and_slopes(self, predictions: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = np.array(predictions, order="C")
        sums = np.array([_softmax(scores, y) for scores in slopes])
        return sums, slopes

    def for_sampler(self, X: np.ndarray, y: np.ndarray) -> dict[str, Any]:
        return {"loss": _risk, "gradient": _gradient, "data": (np.ascontiguousarray(X), y)}

    def saved_state(self, parts: OwnParts) -> dict[str, Any]:
        return {"name": "softmax", "classes": self.classes}


@lean_kernel
def _softmax(scores: np.ndarray, labels: np.ndarray) -> float:
    """The summed loss. The scores (rows, classes) are overwritten with its slopes."""
    loss = 0.0
    for i in range(len(scores)):
        row = scores[i]
        top = -math.inf
        for score in row:
            top = max(top, score)
        loss += top - row[labels[i]]
        mass = 0.0
        for k in range(len(row)):
            row[k] = math.exp(row[k] - top)
            mass += row[k]
        for k in range(len(row)):
            row[k] = row[k] / mass - (k == labels[i])
        loss += math.log(mass)
    return loss


@kernel
def _risk(x: np.ndarray, data: tuple[np.ndarray, np.ndarray]) -> float:
    X, labels = data
    return _softmax(np.dot(X, x.reshape(X.shape[1], -1)), labels) / len(X)


@array_function
def _gradient(x: np.ndarray, data: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Only for the samplers' kernels: returning an array to Python during Ctrl-C can crash the interpreter."""
    X, labels = data
    slopes = np.dot(X, x.reshape(X.shape[1], -1))
    _softmax(slopes, labels)
    return np.dot(X.T, slopes).ravel() / len(X)


_risk.may_be_funnel = False  # type: ignore[attr-defined]  # it is convex, so HMC need not search it for scales
