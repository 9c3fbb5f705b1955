"""Batches that select their rows by class and by features, so that p(x | y) drifts."""

import numpy as np
import pandas as pd
from common import data_sets, judge
from sklearn.datasets import load_diabetes
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale

import bayesmpe as mpe

BATCH_COUNT, LABELED_BATCH_COUNT, REPEAT_COUNT = 10, 6, 4
MAX_ROW_COUNT, AUDIT_FRACTION = 3_000, 0.15


def load_data_sets():
    sets, (X, progression) = data_sets(), load_diabetes(return_X_y=True)
    sets["digits"] = sets["digits"][0], sets["digits"][1] % 2
    sets["diabetes"] = X, (progression > np.median(progression)).astype(int)
    return {name: (X[:MAX_ROW_COUNT], y[:MAX_ROW_COUNT]) for name, (X, y) in sets.items()}


def assign_batches(rng, X, y):
    """Return keys from a multinomial logit, whose class and feature terms have unit variance."""
    logits = scale(scale(X) @ rng.normal(size=(X.shape[1], BATCH_COUNT)))
    logits += scale(rng.normal(size=(y.max() + 1, BATCH_COUNT))[y])
    indices = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return np.array(list("abcdefghij"))[indices], indices < LABELED_BATCH_COUNT


def score_batches(posterior, y, keys):
    truth = pd.crosstab(keys, y, normalize="index").reindex(columns=posterior.mean().columns)
    estimates = posterior.mean(var="batch_share"), *posterior.interval(var="batch_share")
    return judge(truth.fillna(0).to_numpy(), *estimates)


def measure_repeat(rng, X, y):
    keys, is_past = assign_batches(rng, X, y)
    past, X_new, y_new, new_keys = (
        (X[is_past], y[is_past]),
        X[~is_past],
        y[~is_past],
        keys[~is_past],
    )
    shift, classes = mpe.PriorShift().fit(*past), np.unique(y)
    classifier = mpe.PriorShiftClassifier(method="adjust")
    for key in np.unique(new_keys):
        rows = new_keys == key
        truth = np.bincount(y_new[rows], minlength=len(classes)) / rows.sum()
        posteriors = {
            "robust=False": shift.posterior(X_new[rows], robust=False),
            "default": shift.posterior(X_new[rows]),
        }
        for name, posterior in {"uncorrected": None, **posteriors}.items():
            scores = classifier.set_params(theta=posterior).fit(*past).predict_proba(X_new[rows])
            estimates = [scores.mean(axis=0)]
            if posterior is not None:
                estimates = (
                    posterior.mean(var="batch_share"),
                    *posterior.interval(var="batch_share"),
                )
            loss = log_loss(y_new[rows], scores, labels=classes)
            yield {"call": name, **judge(truth, *estimates), "log loss": loss}
    history = mpe.PriorShift().fit(*past, by=keys[is_past])
    yield {
        "call": "history",
        **score_batches(history.posterior(X_new, by=new_keys), y_new, new_keys),
    }
    is_audited = rng.random(len(y_new)) < AUDIT_FRACTION
    audited = history.posterior(X_new, by=new_keys, y_target=np.where(is_audited, y_new, np.nan))
    yield {"call": "history and audits", **score_batches(audited, y_new, new_keys)}


def main():
    rows = pd.DataFrame(
        {"data": name, **figures}
        for name, (X, y) in load_data_sets().items()
        for seed in range(REPEAT_COUNT)
        for figures in measure_repeat(np.random.default_rng(seed), X, y)
    )
    for columns in ("call", ["call", "data"]):
        print(rows.groupby(columns, sort=False).mean(numeric_only=True).round(3).to_string())
