import pickle

import jax
import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from simulate import pu_features
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_score, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

import bayesmpe as mpe

X, s, _ = pu_features(0, 0.3, gap=2.5, positives=800, unlabeled=3000)
NEW, _, TRUTH = pu_features(1, 0.3, gap=2.5, positives=0, unlabeled=5000)
BAYES = expit(2.5 * NEW[:, 0] - 2.5**2 / 2 + np.log(0.3 / 0.7))


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({}, 0.05),
        ({"estimator": LogisticRegression()}, 0.03),
        ({"method": "adjust"}, 0.08),
        ({"method": "unbiased", "hidden_layers": ()}, 0.04),
        ({"method": "non_negative", "hidden_layers": ()}, 0.05),
        ({"method": "unbiased"}, 0.05),
        ({"method": "non_negative"}, 0.05),
    ],
    ids=str,
)
def test_it_approaches_the_bayes_probabilities(settings, tolerance):
    model = pickle.loads(pickle.dumps(mpe.PUClassifier(theta=0.3, **settings).fit(X, s)))
    assert np.abs(model.predict_proba(NEW)[:, 1] - BAYES).mean() < tolerance
    assert model.score(NEW, TRUTH) > np.mean((BAYES > 0.5) == TRUTH) - 0.03


class Recording(LogisticRegression):
    def fit(self, X, y, sample_weight=None):
        self.seen_ = y, sample_weight
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize("theta", [0.0, 0.3, 0.9, 1.0])
def test_weights_are_positive_and_give_positives_the_share_theta(theta):
    labels, weights = mpe.PUClassifier(Recording(), theta).fit(X, s).estimator_.seen_
    assert weights.min() > 0
    assert np.average(labels, weights=weights) == pytest.approx(theta, abs=1e-4)


def test_theta_is_estimated_and_its_uncertainty_softens_predictions():
    model = mpe.PUClassifier(LogisticRegression()).fit(X, s)
    assert model.theta_ == pytest.approx(0.3, abs=0.04)
    at_mean = mpe.PUClassifier(LogisticRegression(), model.theta_).fit(X, s)
    assert model.predict_proba([[6, 0]])[0, 0] > 10 * at_mean.predict_proba([[6, 0]])[0, 0]


def test_training_is_seeded_takes_sparse_rows_and_stops_early():
    model = mpe.PUClassifier(theta=0.3, method="non_negative")
    first, second = (model.fit(sparse.csr_matrix(X), s).predict_proba(NEW) for _ in range(2))
    assert np.array_equal(first, second)
    assert np.mean((first[:, 1] > 0.5) == TRUTH) > 0.88
    assert len(model.estimator_.history_) < 300


def test_the_unbiased_risk_is_the_supervised_risk_in_expectation():
    rows, labels, truth = pu_features(0, 0.3, gap=1.5, positives=400_000, unlabeled=400_000)
    logits = rows[:, 0] - 1
    supervised = np.logaddexp(0, np.where(truth, -logits, logits))[labels == 0].mean()
    assert mpe.losses.unbiased_pu_risk(logits, labels, 0.3) == pytest.approx(supervised, abs=0.003)


def test_the_non_negative_risk_clips_and_pushes_back():
    logits, labels = np.array([9.0, -9.0]), np.array([1, 0])
    assert mpe.losses.unbiased_pu_risk(logits, labels, 0.5) < -4
    risk, gradient = jax.value_and_grad(mpe.losses.non_negative_pu_risk)(logits, labels, 0.5)
    assert risk == pytest.approx(0.5 * np.logaddexp(0, -9), abs=1e-5)
    assert gradient[0] == pytest.approx(0.5, abs=1e-3)


def test_the_scorer_matches_metrics_on_the_hidden_labels():
    model = mpe.PUClassifier(LogisticRegression(), 0.3).fit(X, s)
    rows, labels, truth = pu_features(2, 0.3, gap=2.5, positives=50_000, unlabeled=50_000)
    pair = truth[labels == 0], model.predict(rows[labels == 0])
    expected = {
        "risk": -np.mean(pair[0] != pair[1]),
        "precision": precision_score(*pair),
        "recall": recall_score(*pair),
        "f1": f1_score(*pair),
    }
    for metric, value in expected.items():
        assert mpe.pu_scorer(0.3, metric)(model, rows, labels) == pytest.approx(value, abs=0.01)


def test_a_search_needs_no_negatives():
    model = mpe.PUClassifier(LogisticRegression(), 0.3)
    search = GridSearchCV(model, {"theta": [0.02, 0.3, 0.9]}, scoring=mpe.pu_scorer(0.3), cv=3)
    assert search.fit(X, s).best_params_ == {"theta": 0.3}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"theta": 1.5}, "from 0 to 1"),
        ({"theta": [0.7, 0.3]}, "from 0 to 1"),
        ({"estimator": KNeighborsClassifier()}, "method='adjust'"),
        ({"estimator": LogisticRegression(), "method": "unbiased"}, "would go unused"),
        ({"method": "unbiased", "theta": 0.3, "hidden_layers": (0,)}, "hidden_layers"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        mpe.PUClassifier(**settings).fit(X, s)


@pytest.mark.parametrize(
    "model", [LogisticRegression(), mpe.PUClassifier(LogisticRegression(), 0.3)]
)
def test_the_scorer_follows_pos_label(model):
    plain = mpe.pu_scorer(0.3)(model.fit(X, s), X, s)
    if isinstance(model, mpe.PUClassifier):
        model.set_params(pos_label=0)
    assert mpe.pu_scorer(0.3, pos_label=0)(model.fit(X, 1 - s), X, 1 - s) == pytest.approx(plain)
