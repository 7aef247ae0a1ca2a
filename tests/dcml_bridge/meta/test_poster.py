import numpy as np
import pytest

from dcml_bridge import BOCPD, DCML, Boundaries, GibbsLearner, RLMLearner, SGDLearner, SGLDLearner, Window, theory
from dcml_bridge.experiments import streams

CONSTANTS = {"lipschitz": 3.0, "growth": 2.0, "diameter": 10.0}


def cost(learner, beta, phi, w):
    kappa, F = learner.constants(100, 2, 3.0, 2.0)[:2]
    return kappa * (beta / 2 + (2 * ((phi - w) ** 2).sum() + 2 * kappa**2 + 2 * F + 1) / beta + 2 * kappa + F / kappa)


def run(meta, episodes):
    return [meta.learn_task(episode.X, episode.y) for episode in episodes]


@pytest.mark.parametrize("learner", [GibbsLearner(), RLMLearner(), SGDLearner(), SGLDLearner()], ids=type)
def test_the_update_is_a_gradient_step_on_the_cost(learner):
    meta = DCML.from_paper(
        learner, **CONSTANTS, rho=0.2, gamma0=0.05, detector=[3], phi=[[-4.0, -4.0]], beta=5.0, rng=0
    )
    rates = [0.05, 0.05 / 2**0.5, 0.05 / 3**0.5, 0.2, 0.05 / 2**0.5]
    for t, (episode, gamma) in enumerate(zip(streams.synthetic(5, 0.5, 0), rates, strict=True)):
        u, step = np.append(meta.beta, meta.phi), meta.learn_task(episode.X, episode.y)

        def f(u, w=step.weights):
            return cost(learner, u[0], u[1:], w)

        slope = np.array([(f(u + h) - f(u - h)) / 2e-6 for h in 1e-6 * np.eye(3)])
        np.testing.assert_allclose(np.append(meta.beta, meta.phi), u - gamma * slope, atol=1e-7)
        assert step.cost == pytest.approx(f(u)) and step.hopped == (t == 3)
        assert step.strength == pytest.approx((u[0] / learner.constants(100, 2, 3.0, 2.0).kappa + 2) / 2)


def test_a_huge_rate_is_capped_and_projected():
    meta = DCML.from_paper(RLMLearner(), **CONSTANTS | {"diameter": 1.0}, rho=1e9, gamma0=1e9, detector=None)
    (step,), kappa = run(meta, streams.synthetic(1, 0, 0)), RLMLearner().constants(100, 2, 3.0, 2.0).kappa
    np.testing.assert_allclose(meta.phi, step.weights)
    assert meta.beta == pytest.approx(np.sqrt(2 * (2 + 2 * kappa**2 + 1)))
    assert step.beta == pytest.approx(np.sqrt(2**0.5 * meta.beta))


@pytest.mark.parametrize("detector", ["true", None, Window(10), BOCPD()], ids=str)
def test_regret_is_under_the_bound(detector):
    episodes = list(streams.synthetic(200, 0.05, 0))
    starts = [t for t, episode in enumerate(episodes) if episode.changed]
    detector = Boundaries(starts) if detector == "true" else detector
    steps = run(DCML.from_paper(RLMLearner(), **CONSTANTS, rho=2.0, gamma0=1.0, detector=detector), episodes)
    found, best = theory.dynamic_regret(steps, starts), 0.0
    for slot, variance in zip(
        np.split(np.array([step.weights for step in steps]), starts), found.variances, strict=True
    ):
        costs = [sum(cost(RLMLearner(), beta, slot.mean(axis=0), w) for w in slot) for beta in np.linspace(1, 8, 300)]
        best += min(costs)
        assert variance == pytest.approx(slot.var(axis=0).sum())
    assert found.best_cost == pytest.approx(best, rel=1e-4)
    assert found.bound_applies and 0 < found.regret < found.bound
    assert found.path_length > 1 and found.theorem_terms[0] == pytest.approx(best / 200, rel=1e-4)


def test_not_learning_breaks_the_bound_of_a_run_that_does():
    episodes = list(streams.synthetic(1000, 0.0, 0))
    ours, control = (
        theory.dynamic_regret(run(DCML.from_paper(RLMLearner(), **CONSTANTS, rho=1, gamma0=g, detector=None), episodes))
        for g in (2.0, 1e-12)
    )
    assert ours.regret < ours.bound < control.regret


def test_the_bound_says_when_it_does_not_apply():
    meta = DCML.from_paper(RLMLearner(), **CONSTANTS | {"diameter": 0.01}, rho=1.0, detector=None)
    assert not theory.dynamic_regret(run(meta, streams.synthetic(20, 0.0, 0))).bound_applies
    with pytest.raises(ValueError, match="from_paper"):
        theory.dynamic_regret(run(DCML(RLMLearner()), streams.synthetic(1, 0.0, 0)))


def test_excess_risk():
    steps = run(DCML(RLMLearner()), streams.few_shot(3, 0.0, 0))
    assert theory.average_excess_risk(steps, [step.weights + 2 for step in steps], np.eye(10) / 10) == pytest.approx(4)


def changes(detector, seed=0, unit=1.0):
    weights = np.repeat([[0, 0], [8, 8], [0, 8]], 40, axis=0) + np.random.default_rng(seed).normal(size=(120, 2))
    state, found = None, []
    for t, w in enumerate(unit * weights):
        changed, state = detector.detect(state, t, w)
        found += [t] * changed
    return found


def test_fixed_detectors():
    assert changes(Window(50)) == [50, 100]
    assert changes(Boundaries([7, 3])) == [3, 7]


def test_bocpd_finds_each_change_at_once_with_rare_false_alarms_in_any_units():
    runs = [changes(BOCPD(0.02), seed) for seed in range(20)]
    assert all({40, 80} <= set(found) for found in runs)
    assert sum(len(found) - 2 for found in runs) < 0.01 * 20 * 120
    assert changes(BOCPD(0.02), unit=1e6) == runs[0]
