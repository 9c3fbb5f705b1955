"""How much the prior affects a posterior. Draws lie along the first axis."""

import numpy as np

MIN_CONTRACTION = 0.75  # of the prior's variance; below it, the prior still affects the result


def compute_prior_sensitivity(draws: np.ndarray) -> np.ndarray:
    """Return how far a proportion's mean moves if its prior gains one row, for or against it."""
    mean = draws.mean(axis=0)
    return draws.var(axis=0) / np.maximum(np.minimum(mean, 1 - mean), 1e-300)


def compute_contraction(posterior: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the fraction of the prior's variance that the data removed.

    On the arcsine scale, large and small proportions are comparable.
    """
    after, before = (np.arcsin(np.sqrt(d.clip(0, 1))).var(axis=0) for d in (posterior, prior))
    return 1 - after / np.maximum(before, 1e-300)
