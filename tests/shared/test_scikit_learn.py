"""The classifiers behave as scikit-learn's own do."""

import pickle

import numpy as np
import pytest
from simulate import FLIP, noisy_features, pu_features, shifted_features
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayesmpe as mpe

EXPECTED = {
    "check_supervised_y_2d": "A single column of labels is accepted without a warning.",
    "check_fit1d": "One-dimensional X is one feature, such as raw text.",
}
AMBIGUOUS = "Labels other than 0 and 1 need pos_label, since either might mark the positives."
EXPECTED_FOR_PU = {
    "check_fit_score_takes_y": "The labels are called s, since they are not the classes.",
    "check_estimators_dtypes": AMBIGUOUS,
    "check_classifiers_classes": AMBIGUOUS,
    "check_fit2d_1feature": AMBIGUOUS,
    "check_classifier_data_not_an_array": AMBIGUOUS,
    "check_dtype_object": "A cell that holds a dict raises ValueError, as all bad input does.",
}


def expected_failures(model):
    expected = EXPECTED | (EXPECTED_FOR_PU if isinstance(model, mpe.PUClassifier) else {})
    if model.estimator is not None:  # which refuses such X itself
        del expected["check_fit1d"]
    return expected


@pytest.mark.filterwarnings("ignore::bayesmpe.InferenceWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        mpe.PriorShiftClassifier(),
        mpe.PUClassifier(LogisticRegression()),
        mpe.NoisyLabelClassifier(make_pipeline(LogisticRegression())),
        mpe.NoisyLabelClassifier(method="min_volume", hidden_layers=()),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (mpe.PriorShiftClassifier(None, [0.5, 0.5], "joint_bound"), shifted_features(0, [0.5] * 2)),
        (mpe.PUClassifier(method="alternate"), pu_features(0, 0.1)),
        (mpe.NoisyLabelClassifier(None, FLIP, "revision"), noisy_features(0, FLIP)),
    ],
)
def test_a_search_over_a_pipeline_clones_and_pickles(model, data):
    X, y = data[:2]
    pipeline = make_pipeline(StandardScaler(), model)
    grid = {f"{pipeline.steps[-1][0]}__hidden_layers": [(), (64,)]}
    best = GridSearchCV(pipeline, grid, cv=2).fit(X, y).best_estimator_
    assert best.score(X, y) > 0.7
    for copy in (pickle.loads(pickle.dumps(best)), clone(best).fit(X, y)):
        assert np.array_equal(copy.predict_proba(X), best.predict_proba(X))
