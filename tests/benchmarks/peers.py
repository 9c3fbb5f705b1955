"""Time from the same scores to an answer, fit included, beside the peers'."""

import sys
import time
import types

import numpy as np
import pandas as pd
from common import best_time, corrupt, has, in_new_process, scored_shift, scores_of
from sklearn.base import BaseEstimator

QUAPY = {
    "em": ("EMQ", {}),
    "calibrated_em": ("EMQ", {"calib": "bcts", "exact_train_prev": False}),
    "count": ("CC", {}),
    "adjusted_count": ("ACC", {}),
    "adjusted_probabilities": ("PACC", {}),
    "kde": ("KDEyML", {}),
}


class Given(BaseEstimator):
    def fit(self, scores, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, scores):
        return scores

    def predict(self, scores):
        return scores.argmax(axis=1)


def our_posterior(X, y, target):
    import bayesmpe

    return bayesmpe.PriorShift(inputs="scores").fit(X, y).posterior(target)


def quapy_posterior(X, y, target):
    """BayesianCC, its fastest. It imports Stan without using it, and fails NumPyro's validation."""
    sys.modules["stan"] = sys.modules["stan.common"] = types.ModuleType("stan")
    import numpyro
    from quapy.method.confidence import BayesianCC

    numpyro.enable_validation(False)
    method = BayesianCC(Given().fit(X, y), fit_classifier=False, val_split=(X, y))
    return method.fit(X, y).predict_conf(target)


def first_and_later(posterior, classes):
    """NumPy, pandas and scikit-learn, which both sides need, are already imported."""
    times = []
    for seed in range(4):
        data, start = scored_shift(classes, 5000 + seed, gap=3, seed=seed)[:3], time.perf_counter()
        posterior(*data)
        times.append(time.perf_counter() - start)
    return times[0], np.median(times[1:])


def pairs():
    """Each job's name, our call and the peer's."""
    import bayesmpe as mpe

    for rows in (1_000, 100_000):
        X, y, target, _ = scored_shift(10, rows)
        for method, (name, options) in QUAPY.items() if has("quapy") else ():
            from quapy.method import aggregative

            options = options | ({} if method in ("em", "count") else {"val_split": (X, y)})
            peer = getattr(aggregative, name)(Given().fit(X, y), fit_classifier=False, **options)
            yield (
                (f"{method}, QuaPy", rows),
                lambda m=method, d=(X, y), t=target: (
                    mpe.PriorShift(inputs="scores").fit(*d).point(t, method=m)
                ),
                lambda peer=peer, d=(X, y), t=target: peer.fit(*d).predict(t),
            )
        rng = np.random.default_rng(0)
        noisy, theta = corrupt(truth := np.arange(rows) % 10, rng)
        data = scores_of(rng, truth, 10, 3.0) @ theta, noisy
        if has("cleanlab"):
            from cleanlab.count import estimate_py_and_noise_matrices_from_probabilities as estimate

            yield (
                ("confident_learning, cleanlab", rows),
                lambda d=data: (
                    mpe.NoiseTransition(inputs="scores").fit(*d).point(method="confident_learning")
                ),
                lambda d=data: estimate(*d[::-1]),
            )
        if has("pulearn"):
            from pulearn import ElkanotoPuClassifier

            data = scores_of(rng, truth % 2, 2), (truth % 2) * (np.arange(rows) % 3 == 0)
            yield (
                ("elkan_noto, pulearn", rows),
                lambda d=data: mpe.PUPrior(inputs="scores").fit(*d).point(method="elkan_noto"),
                lambda d=data: ElkanotoPuClassifier(Given(), random_state=0).fit(*d),
            )


def main():
    figures = {}
    for classes in (2, 10, 20, 100):
        ours, theirs = in_new_process(first_and_later, our_posterior, classes), [np.nan] * 2
        if has("quapy") and classes < 100:
            theirs = in_new_process(first_and_later, quapy_posterior, classes)
        for when, *times in zip(("first", "later"), ours, theirs):
            figures[f"{when} posterior by classes, QuaPy", classes] = times
    for job, *calls in pairs():
        figures[job] = [best_time(call, 1 if "kde" in job[0] else 5) for call in calls]
    table = 1000 * pd.DataFrame(figures, ["ms", "peer's ms"]).T.sort_index()
    print(table.assign(faster=table["peer's ms"] / table["ms"]).round(2).to_string(na_rep=""))
