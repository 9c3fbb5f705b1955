"""Error and coverage of each prior-shift objective and estimator."""

import numpy as np
import pandas as pd
from common import data_sets, judge, shifted

import bayesmpe as mpe

DIVERGENCES = ["kl", "pearson", "power", "l2", "mmd", "energy"]
REPEATS = 12


def measure():
    for name, (X, y) in data_sets().items():
        for seed in range(REPEATS):
            labeled, labels, target, theta, _ = shifted(X, y, seed)
            outliers = target.copy()
            rng = np.random.default_rng(seed)
            wild = rng.choice(len(target), round(0.02 * len(target)), replace=False)
            outliers[wild] = X.mean(axis=0) + 5 * X.std(axis=0) * rng.normal(size=X.shape[1])
            for on, classifier in (("scores", None), ("features", False)):
                shift = mpe.PriorShift(classifier).fit(labeled, labels)
                for objective in ["likelihood", *DIVERGENCES][classifier is False :]:
                    post = shift.posterior(target, objective=objective, robust=False)
                    moved = (
                        shift.posterior(outliers, objective=objective, robust=False).mean()
                        - post.mean()
                    )
                    figures = judge(theta, post.mean(), *post.interval())
                    figures["moved by outliers"] = moved.abs().sum() / 2
                    yield {"data": name, "on": on, "method": objective, **figures}
                if classifier is None:
                    for method, estimate in shift.compare(target).iloc[3:].iterrows():
                        yield {
                            "data": name,
                            "on": "point",
                            "method": method,
                            **judge(theta, estimate),
                        }


def main():
    rows = pd.DataFrame(measure())
    print(rows.groupby(["on", "method"], sort=False).mean(numeric_only=True).round(4).to_string())
    default = rows[rows["method"] == "likelihood"]
    print(default.groupby("data").mean(numeric_only=True).round(4).to_string())
