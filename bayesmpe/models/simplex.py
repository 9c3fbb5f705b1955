"""Maps onto the simplex. Classes lie along the last axis."""

from typing import Any

import jax
import jax.numpy as jnp

from bayesmpe.models.distributions import TINY

PROJECTION_STEP_COUNT = 5


def project_to_simplex(values: jax.Array) -> jax.Array:
    """Return the nearest prevalences to `values`, by Michelot's iteration."""
    is_positive = jnp.ones_like(values, bool)
    for _ in range(min(values.shape[-1], PROJECTION_STEP_COUNT)):
        excess = (values * is_positive).sum(axis=-1, keepdims=True) - 1
        shifted = values - excess / is_positive.sum(axis=-1, keepdims=True)
        is_positive = shifted > 0
    return normalize(jnp.maximum(shifted, 0))


def normalize(masses: jax.Array) -> jax.Array:
    return masses / masses.sum(axis=-1, keepdims=True)


def transform_to_dirichlet(concentrations: jax.Array, noise: jax.Array) -> jax.Array:
    """Return a Dirichlet variate from normal `noise`, by Wilson and Hilferty's cube of a normal."""
    roots = 1 - 1 / (9 * concentrations) + noise / (3 * jnp.sqrt(concentrations))
    return normalize(concentrations * jnp.maximum(roots, 0) ** 3 + TINY)


def transform_to_population(proportions: Any, row_counts: Any, noise: jax.Array) -> jax.Array:
    """Return a population's prevalences, given the `proportions` in its sample."""
    return transform_to_dirichlet(
        row_counts[:, None] * proportions + 2 / proportions.shape[-1], noise
    )


def transform_to_counts(
    means: jax.Array, variances: jax.Array, row_counts: Any, noise: jax.Array
) -> jax.Array:
    """Return class counts whose proportions have about these moments, from normal `noise`."""
    weights = normalize(variances + TINY)
    # The errors of a multinomial, which sum to zero, rescaled to each class's variance.
    errors = jnp.sqrt(weights) * noise
    errors -= weights * errors.sum(axis=-1, keepdims=True)
    errors *= jnp.sqrt(variances / (weights * (1 - weights) + TINY) + TINY)
    cumulative = jnp.cumsum(project_to_simplex(means + errors), axis=-1) * row_counts[:, None]
    return jnp.diff(jnp.round(cumulative), prepend=0)
