import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.special import softmax
from simulate import shifted_features
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import bayesmpe as mpe

THETA = np.array([0.1, 0.9])
X, y, TARGET, HIDDEN = shifted_features(0, THETA, gap=1.0, per_class=1000, target_rows=3000)
BAYES = softmax(TARGET + np.log(THETA), axis=1)


@pytest.mark.parametrize("method", ["reweight", "adjust"])
@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
def test_it_approaches_the_target_s_bayes_classifier(estimator, method):
    names = np.array(["b", "a"])
    model = mpe.PriorShiftClassifier(estimator, {"b": 0.1, "a": 0.9}, method).fit(X, names[y])
    model = pickle.loads(pickle.dumps(model))
    assert np.abs(model.predict_proba(TARGET)[:, ::-1] - BAYES).mean() < 0.03
    assert model.score(TARGET, names[HIDDEN]) > np.mean(BAYES.argmax(axis=1) == HIDDEN) - 0.01


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_only_the_last_step_of_a_pipeline(routing):
    pipeline = make_pipeline(StandardScaler(), make_pipeline(LogisticRegression()))
    with sklearn.config_context(enable_metadata_routing=routing):
        model = mpe.PriorShiftClassifier(pipeline, THETA).fit(X, y)
    scaler = StandardScaler().fit(X)
    by_hand = LogisticRegression().fit(scaler.transform(X), y, sample_weight=2 * THETA[y])
    assert np.allclose(model.predict_proba(TARGET), by_hand.predict_proba(scaler.transform(TARGET)))


def test_predictions_average_over_the_draws():
    post = mpe.PriorShift(LogisticRegression()).fit(X, y).posterior(TARGET[:60], robust=False)
    model = mpe.PriorShiftClassifier(LogisticRegression(), post, "adjust").fit(X, y)
    joint = model.estimator_.predict_proba(TARGET[:50])[:, None] * post.draws().to_numpy()
    by_hand = (joint / joint.sum(axis=2, keepdims=True)).mean(axis=1)
    at_mean = joint.mean(axis=1) / joint.mean(axis=1).sum(axis=1, keepdims=True)
    assert np.abs(model.predict_proba(TARGET[:50]) - by_hand).max() < 0.005
    assert np.abs(at_mean - by_hand).max() > 0.02


def test_theta_is_estimated_from_a_target_or_else_left_alone():
    model = mpe.PriorShiftClassifier(LogisticRegression())
    assert np.allclose(model.fit(X, y, X_target=TARGET).theta_, THETA, atol=0.04)
    plain = LogisticRegression().fit(X, y).predict_proba(TARGET)
    assert np.allclose(model.fit(X, y).predict_proba(TARGET), plain)
    assert model.posterior_ is None


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_a_frozen_model_is_adjusted_from_its_own_training_mix(wrap):
    skewed = wrap(FrozenEstimator(LogisticRegression().fit(X[:1300], y[:1300])))
    model = mpe.PriorShiftClassifier(skewed, THETA, "adjust").fit(X, y)
    assert np.abs(model.predict_proba(TARGET) - BAYES).mean() < 0.02


def test_an_estimator_without_probabilities_can_be_reweighted():
    model = mpe.PriorShiftClassifier(LinearSVC(), THETA).fit(X, y)
    assert not hasattr(model, "predict_proba")
    assert model.score(TARGET, HIDDEN) > 0.89


def test_an_outer_pipeline_must_transform_the_target_too():
    def outer(**options):
        model = mpe.PriorShiftClassifier(LogisticRegression())
        return make_pipeline(StandardScaler(), model, **options)

    with pytest.raises(ValueError, match="outer Pipeline"):
        outer().fit(X, y, priorshiftclassifier__X_target=TARGET)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = outer(transform_input=["X_target"])
        routed[-1].set_fit_request(X_target=True)
        assert np.allclose(routed.fit(X, y, X_target=TARGET)[-1].theta_, THETA, atol=0.04)


def test_a_search_must_not_slice_the_target():
    model = mpe.PriorShiftClassifier(LogisticRegression())
    search = GridSearchCV(model, {"method": ["reweight", "adjust"]}, cv=2)
    with pytest.raises(ValueError, match="cuts X_target into folds"):
        search.fit(X, y, X_target=TARGET[: len(X)])
    assert np.allclose(search.fit(X, y, X_target=TARGET).best_estimator_.theta_, THETA, atol=0.04)
    assert np.allclose(model.fit(X, y, X_target=TARGET[: len(X)]).theta_, THETA, atol=0.05)


def test_columns_are_matched_by_name():
    model = mpe.PriorShiftClassifier(LogisticRegression(), THETA)
    model.fit(pd.DataFrame(X, columns=["u", "v"]), y)
    swapped = pd.DataFrame(TARGET[:, ::-1], columns=["v", "u"])
    assert np.allclose(model.predict_proba(swapped), model.predict_proba(TARGET))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimator": KNeighborsClassifier()}, "method='adjust'"),
        ({"estimator": FrozenEstimator(LogisticRegression().fit(X, y))}, "method='adjust'"),
        ({"estimator": LinearSVC(), "method": "adjust"}, "needs an estimator with predict_proba"),
        ({"estimator": LogisticRegression(class_weight="balanced")}, "class_weight"),
        ({"method": "resample"}, "'reweight', 'adjust'"),
        ({"theta": [10, 90]}, "sum to 1"),
        ({"theta": {"a": 0.5, "b": 0.5}}, "the classes are 0, 1"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        mpe.PriorShiftClassifier(**{"theta": THETA, **settings}).fit(X, y)
