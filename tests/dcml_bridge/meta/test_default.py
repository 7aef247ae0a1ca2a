import pickle

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from dcml_bridge import BOCPD, DCML, GibbsLearner, RLMLearner, SGDLearner, SGLDLearner
from dcml_bridge.experiments import runs, setups, streams
from dcml_bridge.learners.losses import PointwiseLoss
from dcml_bridge.meta.default.evidence import QuadraticApproximations
from tests.dcml_bridge.parts import Ridge


def share_of_alone(base, p, tasks=2000, unit=1.0):
    episodes = [e._replace(y=unit * e.y, truth=unit * e.truth) for e in streams.few_shot(tasks, p, 0)]
    ours, alone = (
        runs.follow(m, episodes, runs.distance).losses.mean() for m in (DCML(base, rng=0), runs.least_squares)
    )
    return ours / alone


@pytest.mark.slow
@pytest.mark.parametrize(("p", "limit"), [(0.0, 0.20), (0.05, 0.35), (0.2, 0.60)])
def test_the_few_shot_stream(p, limit):
    assert share_of_alone(GibbsLearner(), p) <= limit


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_matter(unit):
    assert share_of_alone(GibbsLearner(), 0.05, 200, unit) == pytest.approx(share_of_alone(GibbsLearner(), 0.05, 200))


@pytest.mark.parametrize("base", [SGDLearner(), SGLDLearner(), RLMLearner("huber"), Ridge()], ids=type)
def test_every_base_learner_gains(base):
    assert share_of_alone(base, 0.05, 200) < 0.7


@pytest.mark.parametrize("shape", [(7, 3), (3, 7)])
def test_the_evidence_is_a_gaussians(shape):
    rng = np.random.default_rng(0)
    X, y, phi = rng.normal(size=shape), rng.normal(size=shape[0]), rng.normal(size=shape[1])
    approximations = QuadraticApproximations(PointwiseLoss("squared"), X, y, phi[None, :, None])
    spreads = np.array([[0.01, 1.0, 50.0]])
    (evidence,) = approximations.evidences(spreads)
    expected = [multivariate_normal.logpdf(y, X @ phi, np.eye(len(y)) / 2 + s * X @ X.T) for s in spreads[0]]
    np.testing.assert_allclose(-evidence.misfit - evidence.complexity - len(y) / 2 * np.log(np.pi), expected)
    np.testing.assert_allclose(approximations.mode(0, 0.5)[:, 0], Ridge().learn(X, y, phi, 0.5 * len(y), None))


def test_an_environment_that_returns_is_known_at_once():
    rng, X = np.random.default_rng(0), np.tile(np.eye(10), (5, 1))
    centres, meta = rng.normal(0, 2, (3, 10)), DCML(RLMLearner())
    order = np.repeat([0, 1, 2, 0, 1], 20)
    steps = [meta.learn_task(X, rng.normal(X @ rng.normal(centres[k], 0.15))) for k in order]
    assert [t for t, step in enumerate(steps) if step.hopped] == [20, 40, 60, 80]
    assert np.abs(steps[60].phi - centres[0]).max() < 0.4 and np.abs(steps[80].phi - centres[1]).max() < 0.4


def test_tasks_with_fewer_rows_than_weights_add_up():
    rng, meta = np.random.default_rng(0), DCML(RLMLearner())
    centre = rng.normal(0, 2, 20)
    for X in rng.normal(size=(100, 5, 20)):
        meta.learn_task(X, rng.normal(X @ centre))
    assert np.abs(meta.phi - centre).max() < 0.3


def test_the_memory_is_bounded():
    meta, sizes = DCML(RLMLearner(), memory=3), []
    for episode in streams.few_shot(300, 0.3, 0):
        meta.learn_task(episode.X, episode.y)
        sizes.append(len(pickle.dumps(meta)))
    assert len(meta._progress.rule.memory.remembered) == 3 and max(sizes) < 30_000


def test_awkward_tasks():
    meta = DCML(GibbsLearner(), rng=0)
    for X, y in (([[0.0, 0.0]], [0.0]), ([[1.0, 1.0]] * 3, [0.0] * 3), (np.eye(2), [1.0, 2.0])):
        assert np.isfinite(meta.learn_task(X, y).weights).all()
    X = np.random.default_rng(0).normal(size=(30, 2))
    np.testing.assert_allclose(meta.learn_task(X, X @ [3, -2]).weights, [3, -2], atol=0.1)


@pytest.mark.slow
def test_images(public_data):
    setup = setups.images("rlm", public_data / "images")
    ours, alone = (setups.run_method(setup, method, 600, 0.2, 0, lambda _: None) for method in ("default", "alone"))
    gains = alone.losses - ours.losses
    assert gains.mean() >= 0.05
    assert min(gains[ours.environments == name].mean() for name in streams.IMAGE_SETS) >= -0.02


METAS = {
    "default": lambda base: DCML(base, rng=0),
    "paper": lambda base: DCML.from_paper(base, lipschitz=4, growth=0.2, diameter=12, rho=3, detector=BOCPD(), rng=0),
}


@pytest.mark.parametrize("rule", METAS)
def test_a_bad_task_is_refused_and_changes_nothing(rule):
    meta, (X, y, *_) = METAS[rule](GibbsLearner()), next(streams.few_shot(1, 0, 0))
    meta.learn_task(X, y)
    before = pickle.dumps(meta)
    for task, cause in (
        ((X, y * np.nan), "NaN"),
        ((X * np.nan, y), "NaN"),
        ((X[:, 1:], y), "shape"),
        ((X, y[1:]), "shape"),
    ):
        with pytest.raises(ValueError, match=cause):
            meta.learn_task(*task)
    assert pickle.dumps(meta) == before
