"""A subclass behaves as its parent, and no callback can corrupt our state."""

import numba
import numpy as np
import pytest

import ewa
from ewa import EWALL, BallEWA, Chebyshev, GaussianEWA, OnlineGradient, SingleIndexClassifier
from samplers import SMC, EmpiricalRisk, GibbsPosterior, L1Ball, L1Sphere, Loss, SparseL1Sphere, WeightedL1Ball

TASKS = ewa.simulate(3, 20, 2, rng=0)[1]


def subclass(kind):
    return type(f"My{kind.__name__}", (kind,), {})


LEARNERS = {
    "gaussian": lambda as_kind: EWALL(
        as_kind(L1Sphere)(2),
        as_kind(GaussianEWA)(as_kind(Chebyshev)(2), scale=1.0, zeta=2.0),
        eta=30.0,
        task_loss="mix",
        rng=0,
    ),
    "gradient": lambda as_kind: as_kind(EWALL)(
        as_kind(SparseL1Sphere)(2),
        as_kind(OnlineGradient)(Chebyshev(2), radius=3, step=0.1, loss=as_kind(Loss)("huber", 0.5)),
        eta=30.0,
        rng=0,
    ),
    "ball": lambda as_kind: EWALL(
        as_kind(WeightedL1Ball)([1, 2]),
        as_kind(BallEWA)(Chebyshev(2), radius=3, zeta=0.1, particles=32),
        eta=3.0,
        particles=16,
        task_loss="mix",
        rng=0,
    ),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_an_empty_subclass_learns_and_is_saved_as_its_parent(name, tmp_path):
    parent, child = LEARNERS[name](lambda kind: kind), LEARNERS[name](subclass)
    for X, y in TASKS:
        np.testing.assert_array_equal(child.learn_task(X, y).predictions, parent.learn_task(X, y).predictions)
        child.save(tmp_path / "m")
        child = ewa.load(tmp_path / "m")


def test_a_subclass_of_an_estimator_is_saved(tmp_path):
    X, y = TASKS[0]
    model = subclass(SingleIndexClassifier)(structure="single").fit(X, y > y.mean())
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(ewa.load(tmp_path / "m").predict_proba(X), model.predict_proba(X))


def test_a_subclass_keeps_what_it_overrides():
    class Doubled(Chebyshev):
        def __call__(self, z):
            return 2 * super().__call__(z)

    class Halved(GaussianEWA):
        def start(self, rng=None):
            return GaussianEWA(self.dictionary, scale=self.scale / 2, zeta=self.zeta).start(rng)

    expected, *found = (
        EWALL(L1Sphere(2), links, eta=1.0, rng=0).learn_task(*TASKS[0]).predictions
        for links in (
            GaussianEWA(Chebyshev(2), scale=1.0, zeta=2.0),
            GaussianEWA(Doubled(2), scale=0.5, zeta=2.0),
            Halved(Chebyshev(2), scale=2.0, zeta=2.0),
        )
    )
    np.testing.assert_allclose(found, [expected] * 2, atol=1e-10)


def tidy(x, centre):
    return (centre[0] - x[0]) ** 2 + (centre[1] - x[1]) ** 2


def careless(x, centre):
    centre[0] -= x[0]
    centre[1] -= x[1]
    x[0] = x[1] = 0.0
    return centre[0] ** 2 + centre[1] ** 2


@pytest.mark.parametrize("loss", [careless, numba.njit(careless)], ids=["python", "numba"])
def test_a_loss_may_write_into_its_point_and_its_data(loss):
    centre, found = np.array([0.3, -0.1]), []
    for function in (tidy, loss):
        smc = SMC(L1Ball(2), 64, rng=0)
        for _ in range(3):
            smc.update(function, 20.0, data=centre)
        draws = GibbsPosterior(L1Ball(2), function, 20.0, data=centre).sample(20, chains=1, rng=0)
        found.append(np.vstack([smc.cloud.values, draws.values[0]]))
    np.testing.assert_allclose(*found, atol=1e-9)
    assert centre.tolist() == [0.3, -0.1]


class Batch:
    def __init__(self, careless):
        self.careless, self.buffer = careless, np.empty(4096)

    def evaluate_many(self, points):
        out = self.buffer[: len(points)] if self.careless else np.empty(len(points))
        out[:] = ((points - 0.2) ** 2).sum(axis=1)
        if self.careless:
            points[:] = 9.0
        return out


def in_place(prediction, y):
    prediction -= y
    y[...] = 0.0
    return abs(prediction)


@pytest.mark.parametrize("kind", ["batch", "risk"])
def test_other_losses_may_write_into_their_arguments_and_use_a_buffer_again(kind):
    risks = [EmpiricalRisk(*TASKS[0], loss) for loss in (in_place, lambda p, y: abs(p - y))]
    found = []
    for loss in (Batch(True), Batch(False)) if kind == "batch" else risks:
        smc = SMC(L1Ball(2), 64, rng=0)
        for _ in range(3):
            smc.update(loss, 30.0)
        found.append(np.vstack([smc.cloud.values, smc.posterior.sample(20, chains=1, rng=0).values[0]]))
    np.testing.assert_array_equal(*found)


def test_a_dictionary_may_write_into_its_argument():
    def doubled(z):
        z *= 2
        return z

    X, y = TASKS[0]
    found = [GaussianEWA([first, np.cos], scale=1.0, zeta=2.0).run(X[:, 0], y) for first in (doubled, lambda z: 2 * z)]
    np.testing.assert_array_equal(*found)
