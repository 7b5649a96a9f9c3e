"""Logistic regression with a ridge, for the parts that turn a few signals into a chance."""

import numpy as np
from jaxtyping import Bool, Float, Float32

from simnet.parts.arrays import namespace

_RIDGE, _NEWTON_STEPS = 2.0, 10


def fit_logistic(
    signals: Float[np.ndarray, "cases signals"], is_true: Bool[np.ndarray, " cases"]
) -> Float32[np.ndarray, " signals"]:
    """The first signal is a constant 1. The ridge acts on standardised signals."""
    signals = signals.astype(np.float64)
    mean, deviation = signals.mean(axis=0), signals.std(axis=0).clip(0.05)
    mean[0], deviation[0] = 0, 1
    x = (signals - mean) / deviation
    weights = np.zeros(x.shape[1])
    for _ in range(_NEWTON_STEPS):
        chance = sigmoid(x @ weights)
        curvature = (x.T * chance * (1 - chance)) @ x + _RIDGE * np.eye(len(weights))
        weights += np.linalg.solve(curvature, x.T @ (is_true - chance) - _RIDGE * weights)
    weights /= deviation
    weights[0] -= weights @ mean
    return weights.astype(np.float32)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * namespace(x).tanh(x / 2)
