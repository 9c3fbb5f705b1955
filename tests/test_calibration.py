import numpy as np
import pytest
from calibration import MODELS, ranks
from scipy import stats


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_the_truth_s_ranks_are_uniform(model):
    found = ranks(model)
    assert np.mean(np.abs(found - 0.5) < 0.475) > 0.92
    assert stats.kstest(found, "uniform").pvalue > 0.001
