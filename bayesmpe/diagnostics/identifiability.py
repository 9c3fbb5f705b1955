"""Whether the data can separate the classes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesmpe.diagnostics.findings import Finding, create_finding
from bayesmpe.statistics.moments import MomentStatistics

MAX_CONTRAST_WEIGHT = 3.0
# In standard errors between a class and the nearest affine combination of the others.
MIN_IDENTIFIED_SEPARATION, MIN_STRONG_SEPARATION = 2.5, 4.0


class Separation(NamedTuple):
    distances: np.ndarray  # (class,): in standard errors
    weights: np.ndarray  # (class, class): of the other classes, in the nearest combination


def compute_separation(moments: MomentStatistics) -> Separation:
    """Theta is identified when no class's mean is a linear combination of the others'."""
    class_count, feature_count = moments.means.shape
    deviations = np.sqrt(moments.variances.mean(axis=0)) + 1e-9
    scaled = moments.means / deviations
    contrasts = _minimize_contrasts(scaled)
    residuals = contrasts @ scaled
    variances = moments.compute_variances((residuals / deviations).T)
    sampling_variances = (contrasts**2 * variances.T) @ (1 / moments.sample_sizes)
    squares = (residuals**2).sum(axis=1) ** 2 / (sampling_variances + 1e-12)
    expected = max(feature_count - class_count, 0)
    return Separation(np.sqrt(np.maximum(squares - expected, 0)), np.eye(class_count) - contrasts)


def find_collinear_classes(classes: pd.Index, separation: Separation) -> list[Finding]:
    """Return a finding for each set of classes that the data separate poorly."""
    distances: dict[tuple, float] = {}
    for k in np.flatnonzero(separation.distances < MIN_STRONG_SEPARATION):
        weights = np.abs(separation.weights[k])
        members = tuple(sorted({int(k), *np.flatnonzero(weights >= 0.3 * weights.max()).tolist()}))
        distances[members] = min(distances.get(members, np.inf), separation.distances[k])
    return [
        create_finding(
            "collinear_classes", classes[list(members)], distance, MIN_IDENTIFIED_SEPARATION
        )
        if distance < MIN_IDENTIFIED_SEPARATION
        else create_finding(
            "nearly_collinear_classes", classes[list(members)], distance, MIN_STRONG_SEPARATION
        )
        for members, distance in distances.items()
    ]


def _minimize_contrasts(means: np.ndarray) -> np.ndarray:
    """Return rows with a 1 at class k, and weights of the others that best cancel its mean.

    Weights are bounded, as prevalences are. Unbounded ones would reproduce any class from the
    sampling error between two collinear classes.
    """
    # An SVD keeps the precision that squaring nearly equal means would lose.
    left, singular, _ = np.linalg.svd(means)
    squares = np.pad(singular, (0, len(means) - len(singular))) ** 2
    contrasts, is_large = np.eye(len(means)), np.ones(len(means), bool)
    for ridge in np.logspace(-8, 8, 33):
        inverse = left[is_large] / (squares + ridge) @ left.T
        contrasts[is_large] = inverse / np.diag(inverse[:, is_large])[:, None]
        if not (is_large := np.abs(contrasts).max(axis=1) > MAX_CONTRAST_WEIGHT).any():
            break
    return contrasts
