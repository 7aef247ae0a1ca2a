"""What a result tells of how it was made, and what a user's own move is told."""

import pickle
from types import SimpleNamespace

import numba
import numpy as np
import pytest

from samplers import SMC, EmpiricalRisk, Gaussian, GibbsPosterior, L1Ball, L1Sphere

PRIOR = Gaussian([0.0, 0.0], 3.0)


def with_a_list(x):
    return max([x[0] ** 2, x[1] ** 2])


@pytest.mark.parametrize(
    ("loss", "vectorised", "words"),
    [
        (numba.njit(lambda x: (x**2).sum()), True, "in the lanes"),
        (EmpiricalRisk(np.eye(2), [1, -1], "logistic"), True, "in the lanes"),
        (numba.njit(with_a_list), False, "compiled, point by point"),
        (with_a_list, False, "in Python"),
    ],
)
def test_the_plan_says_what_ran(loss, vectorised, words):
    posterior = GibbsPosterior(PRIOR, loss, 10.0)
    draws, cloud = posterior.sample(100, rng=0), posterior.sample_smc(256, rng=0)
    for result in (draws, cloud, pickle.loads(pickle.dumps(cloud))):
        assert result.plan.vectorised == vectorised and words in str(result.plan) and "since" in str(result.plan)
    assert "importance sampling" in draws.plan.start and "tempered" in cloud.plan.start
    assert (draws.plan.move, draws.method, cloud.plan.move) == ("independence", "metropolis", "pcn")
    np.testing.assert_allclose(
        [draws.mean(), draws.std()], [f(draws.values.reshape(-1, 2), 0) for f in (np.mean, np.std)]
    )


def test_a_finding_has_a_kind_and_advice_that_can_be_followed():
    draws = GibbsPosterior(L1Ball(2), EmpiricalRisk(np.eye(2), [0.1, 0.2]), 50.0).sample(32, rng=0)
    verdict = draws.diagnose()
    finding = next(finding for finding in verdict.findings if finding.kind == "low_ess")
    assert f"extend({finding.more_draws})" in finding.advice and str(finding) in verdict.problems
    assert "low_ess" not in [finding.kind for finding in draws.extend(finding.more_draws).diagnose().findings]


@pytest.mark.parametrize(
    ("propose", "error", "message"),
    [
        (lambda points, rng: points, TypeError, "must return a pair"),
        (lambda points, rng: (points[0], 0.0), ValueError, "must return the shapes"),
        (lambda points, rng: (points, np.zeros(points.shape)), ValueError, "must return the shapes"),
        (lambda points, rng: (points, rng.normal()), ValueError, "must return the shapes"),
        (lambda points, rng: (points * np.nan, 0.0), ValueError, "returned a NaN"),
        (lambda points, rng: (points, np.nan), ValueError, "returned a NaN"),
        (None, TypeError, "an object with propose"),
    ],
)
def test_a_faulty_move_is_named(propose, error, message):
    move, risk = SimpleNamespace(propose=propose), EmpiricalRisk(np.eye(2), [1.0, 2.0])
    with pytest.raises(error, match=message):
        GibbsPosterior(PRIOR, risk, 50.0).sample(method=move, rng=0)
    with pytest.raises(error, match=message):
        SMC(PRIOR, method=move, rng=0).update(risk, 50.0)


def test_a_move_that_always_leaves_the_support_does_not_pass():
    move = SimpleNamespace(propose=lambda points, rng: (points + rng.normal(size=points.shape), 0.0))
    with pytest.warns(UserWarning, match="mix badly"):
        draws = GibbsPosterior(L1Sphere(2), EmpiricalRisk(np.eye(2), [1.0, 2.0])).sample(method=move, rng=0)
    assert draws.diagnose().findings[0].kind == "own_move"


def test_a_cloud_that_was_pickled_after_its_replicas_can_be_diagnosed():
    cloud = GibbsPosterior(PRIOR, EmpiricalRisk(np.eye(2), [1.0, 2.0])).sample_smc(rng=0)
    assert cloud.log_evidence_error < 0.1
    assert pickle.loads(pickle.dumps(cloud)).diagnose().summary == cloud.diagnose().summary
