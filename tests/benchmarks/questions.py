"""Audits, batches and new classes, on simulated scores and scikit-learn's digits."""

import numpy as np
import pandas as pd
from common import has, judge, scores_of, shipped_data
from scipy.special import softmax

import bayesmpe as mpe

AUDITED, SHARE = 100, 0.3


def audits(seed):
    rng, y = np.random.default_rng(seed), np.arange(400) % 2
    hidden = (rng.random(3000) < SHARE).astype(int)
    scores = scores_of(rng, hidden, 2, 1.5)
    some = np.where(np.arange(3000) < AUDITED, hidden, np.nan)
    own = mpe.PriorShift(inputs="scores").fit(scores[:AUDITED], hidden[:AUDITED])
    own = own.posterior(scores[AUDITED:], same_population=True)
    intervals = {"audit alone": own.interval(var="audit_only"), "same_population": own.interval()}
    for drift in (0, 0.4, 1.2):
        moved = softmax(np.log(scores_of(rng, y, 2, 1.5)) - [0, 1.2 * drift], axis=1)
        shift = mpe.PriorShift(inputs="scores").fit(moved, y)
        intervals[f"y_target, drift {drift}"] = shift.posterior(scores, y_target=some).interval()
        intervals[f"no audit, drift {drift}"] = shift.posterior(scores).interval()
    intervals = {name: [limit[1] for limit in limits] for name, limits in intervals.items()}
    if has("ppi_py"):
        from ppi_py import ppi_mean_ci

        parts = 1.0 * hidden[:AUDITED], *np.split(scores[:, 1], [AUDITED])
        intervals["ppi-python"] = np.ravel(ppi_mean_ci(*parts, alpha=0.05))
    for name, (lower, upper) in intervals.items():
        yield {"case": name, "coverage": lower <= SHARE <= upper, "width": upper - lower}


def batches(seed):
    rng, y, weeks = np.random.default_rng(seed), np.arange(450) % 3, np.arange(40)
    shift = mpe.PriorShift(inputs="scores").fit(scores_of(rng, y, 3), y)
    series = {
        "scattered": rng.dirichlet([18, 9, 3], 40),
        "smooth": softmax(np.c_[np.sin(weeks / 6), 0 * weeks, weeks / 30 - 2], axis=1),
    }
    for kind, thetas in series.items():
        hidden = np.concatenate([rng.choice(3, 50, p=theta) for theta in thetas])
        target, own = scores_of(rng, hidden, 3), np.eye(3)[hidden].reshape(40, 50, 3).mean(axis=1)
        for pool in (None, "partial", "trend"):
            post = shift.posterior(target, by=weeks.repeat(50), pool=pool)
            results = {"": (thetas, post, "theta")}
            if pool is None:
                results[", difference"] = thetas[20] - thetas[0], post.difference(20, 0), "theta"
                results[", batch_share"] = own, post, "batch_share"
            for name, (truth, result, var) in results.items():
                lower, upper = result.interval(var=var)
                figures = judge(truth, result.mean(var=var), lower, upper)
                yield {
                    "case": f"{kind}, pool={pool}{name}",
                    **figures,
                    "width": np.mean(upper - lower),
                }


def new_classes(seed):
    """One digit is left out of the labeled rows."""
    (X, y), rng = shipped_data()["digits"], np.random.default_rng(seed)
    labeled, rest = np.split(rng.permutation(np.flatnonzero(y != seed % 10)), [800])
    shift, new = mpe.PriorShift().fit(X[labeled], y[labeled]), rng.permutation(X[y == seed % 10])
    for share in (0.0, 0.1):
        count = rng.binomial(800, share)
        target = np.r_[X[rest[: 800 - count]], new[:count]]
        unknown = shift.posterior(target, unknown_class=True).summary().loc["unknown"]
        yield {
            "case": f"new class of {share:.0%}",
            "flagged": not shift.posterior(target).diagnose().fits,
            **judge(share, *unknown[["mean", "lower", "upper"]]),
            "width": unknown["upper"] - unknown["lower"],
        }


def main():
    for cases, repeats in ((audits, 100), (batches, 8), (new_classes, 10)):
        rows = pd.DataFrame(figures for seed in range(repeats) for figures in cases(seed))
        print(rows.groupby("case", sort=False).mean().round(3).to_string())
