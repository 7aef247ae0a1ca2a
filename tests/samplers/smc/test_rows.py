"""The row scan against exponential weights on the same particles."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samplers import Loss, WeightedL1Ball
from samplers.toolkit import OnlineLinear
from tests import naive

RNG = np.random.default_rng(0)
FEATURES, LABELS = RNG.uniform(-1, 1, (150, 2)), RNG.choice([-1.0, 1.0], 150)


def start(name, rate):
    return OnlineLinear(WeightedL1Ball([1, 2]), Loss(name), rate, 200, 0)


@pytest.mark.parametrize("name", naive.LOSSES)
@pytest.mark.parametrize("rows", [1, 32, 33, 150])
def test_rows_that_only_reweight(name, rows):
    cloud = start(name, 0.02)
    points, data = cloud._particles.points, (FEATURES[:rows], naive.labels(name, LABELS[:rows]))
    expected, log_evidence = naive.ewa_on_points(points, *data, naive.LOSSES[name], 0.02)
    np.testing.assert_allclose(cloud.learn(*data), expected, atol=1e-5)
    assert cloud.log_evidence == pytest.approx(log_evidence, abs=1e-4)


def test_weights_that_shrink_together_do_not_underflow():
    cloud, features, y = start("absolute", 1.0), FEATURES / 50, 6 * LABELS
    expected, log_evidence = naive.ewa_on_points(cloud._particles.points, features, y, naive.LOSSES["absolute"], 1.0)
    np.testing.assert_allclose(cloud.learn(features, y), expected, atol=1e-6)
    assert cloud.log_evidence == pytest.approx(log_evidence, abs=1e-3)


@given(st.sampled_from(["squared", "absolute"]), st.sampled_from([0.1, 3.0, 30.0]), st.sets(st.integers(1, 59)))
def test_cutting_the_rows_changes_no_bit(name, rate, cuts):
    whole, pieces = start(name, rate), start(name, rate)
    expected = whole.learn(FEATURES[:60], LABELS[:60])
    for rows in np.split(np.arange(60), sorted(cuts)):
        assert pieces.predict(FEATURES[rows[0]]) == expected[rows[0]]
        np.testing.assert_array_equal(pieces.learn(FEATURES[rows], LABELS[rows]), expected[rows])
    assert pieces.log_evidence == whole.log_evidence
