"""NumPyro's NUTS, compiled once for each model and shape of statistics.

The chain moves in whitened coordinates, so a short warm-up only has to find a step size.
Everything that a retuned run changes is an argument of the compiled function.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc

from bayesmpe.inference.density import Density
from bayesmpe.inference.whitening import Whitening
from bayesmpe.runtime import map_in_threads, use_cpu_float64

WARMUP_COUNT, PILOT_DRAW_COUNT = 60, 100
MAX_TREE_DEPTH = 8
# The target acceptance rate and the transitions per kept draw of each run in turn.
RUN_SETTINGS = ((0.7, 1), (0.9, 2), (0.97, 5), (0.99, 12))
# Steps must be smaller where the curvature varies with a scale, and in few dimensions, where the
# same acceptance rate allows steps long enough to diverge in an exponential tail.
CAUTIOUS_ACCEPTANCE, MAX_CAUTIOUS_PARAMETER_COUNT = 0.85, 6


def run_nuts(
    density: Density,
    whitening: Whitening,
    chain_count: int,
    draw_count: int,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """Yield runs of decreasing step size, as positions (chain, draw, parameter) and statistics."""
    starts = 0.5 * rng.standard_normal((chain_count, len(whitening.center)))

    def run_chains(acceptance: float, thinning: int, kept_count: int) -> tuple:
        def run_chain(start_and_seed: tuple) -> tuple:
            settings = whitening, acceptance, thinning, kept_count, *start_and_seed
            with use_cpu_float64():
                return jax.device_get(_run_chain(draw_count, density, *settings))

        chains = list(zip(starts, rng.integers(2**31, size=chain_count)))
        results = list(map_in_threads(run_chain, chains))
        return jax.tree.map(lambda *parts: np.stack(parts)[:, :kept_count], *results)

    is_hierarchical = density.create_scale_mask().any()
    is_cautious = is_hierarchical or len(whitening.center) <= MAX_CAUTIOUS_PARAMETER_COUNT
    min_acceptance = CAUTIOUS_ACCEPTANCE * is_cautious
    if is_hierarchical:
        pilot = run_chains(CAUTIOUS_ACCEPTANCE, 1, min(PILOT_DRAW_COUNT, draw_count))[0]
        whitening, starts = whitening.refine(pilot)
    for acceptance, thinning in RUN_SETTINGS:
        path, positions, statistics = run_chains(
            float(max(acceptance, min_acceptance)), thinning, draw_count
        )
        depth = np.log2(statistics["n_steps"]).astype(int) + 1
        depths = {"tree_depth": depth, "reached_max_treedepth": depth >= MAX_TREE_DEPTH}
        yield positions, statistics | depths
        whitening, starts = whitening.refine(path)


@partial(jax.jit, static_argnums=0)
def _run_chain(
    draw_count: int,
    density: Density,
    whitening: Whitening,
    acceptance: jax.Array,
    thinning: jax.Array,
    kept_count: jax.Array,
    start: jax.Array,
    seed: jax.Array,
) -> tuple[jax.Array, jax.Array, dict[str, jax.Array]]:
    """Return one chain's whitened path, its positions, and its statistics under ArviZ's names."""
    initialize, step = hmc(lambda u: density.compute_energy(whitening.apply(u)), algo="NUTS")
    state = initialize(
        start,
        WARMUP_COUNT,
        step_size=0.5,
        adapt_mass_matrix=False,
        target_accept_prob=acceptance,
        max_tree_depth=MAX_TREE_DEPTH,
        rng_key=jax.random.key(seed),
    )

    def summarize(state: Any) -> jax.Array:
        values = state.diverging, state.num_steps, state.energy, -state.potential_energy
        return jnp.append(
            state.z, jnp.array([*values, state.accept_prob, state.adapt_state.step_size])
        )

    def advance(i: jax.Array, carry: tuple) -> tuple:
        state = step(carry[0])
        return state, carry[1].at[jnp.maximum(i - WARMUP_COUNT, 0) // thinning].set(
            summarize(state)
        )

    rows = jnp.zeros((draw_count, len(summarize(state))))
    _, rows = jax.lax.fori_loop(0, WARMUP_COUNT + kept_count * thinning, advance, (state, rows))
    path, (diverging, step_counts, *others) = rows[:, : len(start)], rows[:, len(start) :].T
    statistics = dict(zip(("energy", "lp", "acceptance_rate", "step_size"), others))
    statistics |= {"diverging": diverging > 0, "n_steps": step_counts.astype(int)}
    return path, jax.vmap(whitening.apply)(path), statistics
