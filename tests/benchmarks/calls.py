"""Seconds and peak memory of every public call, after compilation, on small and large inputs."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import corrupt, timed
from matplotlib import pyplot
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

import bayesmpe as mpe

SIZES = (1_000, 10_000)


def shift_calls(X, y, target):
    shift = yield "fit", lambda: mpe.PriorShift().fit(X, y)
    for objective in ("kl", "pearson", "power", "l2", "mmd", "energy", "likelihood"):
        post = yield f"posterior {objective}", partial(shift.posterior, target, objective=objective)
    for method in shift.compare(target[:200]).index[3:10]:
        yield f"point {method}", partial(shift.point, target, method=method)
    keys, audit = np.arange(len(target)) % 50, np.where(np.arange(len(y)) < 60, y, np.nan)
    yield "posterior by", lambda: shift.posterior(target, by=keys, pool="trend")
    yield "posterior unknown_class", lambda: shift.posterior(target, unknown_class=True)
    yield "plan", lambda: shift.plan(target, width=0.02)
    yield "backtest of 10", lambda: shift.backtest(replays=10)
    for method in ("reweight", "adjust", "joint_bound", "dynamic", "bayesian"):
        given = {"dynamic": (X, audit), "bayesian": (target,)}.get(method, ())
        yield (
            f"classifier {method}",
            partial(mpe.PriorShiftClassifier(None, post, method).fit, X, y, *given),
        )
    yield from result_calls(post)


def pu_calls(X, y, _):
    s = (y == 0) & (np.arange(len(y)) % 2 == 0)
    prior = yield "fit", lambda: mpe.PUPrior().fit(X, s)
    for objective in ("pearson", "penalized_l1", "likelihood"):
        post = yield f"posterior {objective}", partial(prior.posterior, objective=objective)
    for method in prior.compare().index[3:]:
        yield f"point {method}", partial(prior.point, method=method)
    for method in ("reweight", "adjust", "unbiased", "non_negative", "alternate", "bayesian"):
        yield f"classifier {method}", partial(mpe.PUClassifier(None, post, method).fit, X, s)
    yield from result_calls(post)


def noise_calls(X, y, _):
    y = corrupt(y, np.random.default_rng(0))[0]
    noise = yield "fit", lambda: mpe.NoiseTransition().fit(X, y)
    for objective in ("min_volume", "total_variation", "likelihood"):
        post = yield f"posterior {objective}", partial(noise.posterior, objective=objective)
    for method in noise.compare().index[3:]:
        yield f"point {method}", partial(noise.point, method=method)
    yield "label_issues", lambda: noise.label_issues(post)
    in_jax = ("forward", "backward", "revision", "min_volume", "total_variation", "bayesian")
    for method in ("reweight", *in_jax):
        base = None if method in in_jax else LogisticRegression()
        yield (
            f"classifier {method}",
            partial(mpe.NoisyLabelClassifier(base, post, method).fit, X, y),
        )
    yield from result_calls(post)


def result_calls(post):
    for name in ("summary", "diagnose", "report", "to_arviz", "plot"):
        yield name, getattr(post, name)
    with tempfile.TemporaryDirectory() as folder:
        yield "save", lambda: post.save(Path(folder) / "post.nc")
        yield "load", lambda: mpe.load(Path(folder) / "post.nc")
    pyplot.close("all")


def measure(calls):
    """Sends each call's result back into the generator."""
    result = None
    while True:
        try:
            name, call = calls.send(result)
        except StopIteration:
            return
        result, seconds, peak = timed(call)
        if seconds < 5:  # else compiling hardly counts
            result, seconds, peak = timed(call)
        yield name, seconds, peak


def main():
    command = [sys.executable, "-c", "import bayesmpe"]
    print(f"import: {min(timed(lambda: subprocess.run(command))[1] for _ in range(3)):.2f} s")
    figures = {}
    for rows in SIZES:
        X, y = make_classification(2 * rows, 20, n_informative=8, n_classes=4, random_state=rows)
        for problem, calls in {"shift": shift_calls, "pu": pu_calls, "noise": noise_calls}.items():
            for name, seconds, peak in measure(calls(X[:rows], y[:rows], X[rows:])):
                figures.setdefault((problem, name), {}).update(
                    {(rows, "s"): seconds, (rows, "GB"): peak}
                )
    print(pd.DataFrame(figures).T.round(3).to_string())
