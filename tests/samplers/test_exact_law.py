"""One test of the law, for every method, prior and kind of loss.

The reference is importance sampling from the prior, in NumPy. The tolerance is five Monte Carlo standard errors, and a
sampler whose error is large fails too.
"""

import re
from functools import cache
from itertools import islice, product
from pathlib import Path

import numba
import numpy as np
import pytest

from samplers import (
    SMC,
    Box,
    CustomPrior,
    EmpiricalRisk,
    Gaussian,
    GibbsPosterior,
    L1Sphere,
    L2Ball,
    Loss,
    Product,
    QuadraticLoss,
    Simplex,
    SparseL1Sphere,
    StudentT,
    WeightedL1Ball,
)
from tests import naive


def half_laplace(x):
    """x0 is exponential, and the others are Laplace."""
    return -2 * np.abs(x).sum() if x[0] >= 0 else -np.inf


def half_laplace_draws(size, rng):
    return np.column_stack([rng.exponential(0.5, size), rng.laplace(0, 0.5, (size, 2))])


def half_laplace_slope(x):
    return -2 * np.sign(x)


PRIORS = {
    "ball": WeightedL1Ball([1.0, 2.0, 0.5], 1.5),
    "box": Box([0.1, 0.02, 0.3], [0.5, 0.9, 2.0]),
    "round": L2Ball(3, 0.8),
    "sphere": L1Sphere(3, 1.5),
    "gaussian": Gaussian([0.2, -0.1, 0.0], [0.3, 0.6, 1.0]),
    "sparse": SparseL1Sphere(3, 1.5, sparsity=0.4),
    "student": StudentT(3, [0.1, 0.2, 0.3], dof=6),
    "simplex": Simplex(3, [1.0, 2.0, 1.5]),
    "faces": Simplex(3, 0.3),
    "custom": CustomPrior(3, numba.njit(half_laplace), half_laplace_draws, gradient=numba.njit(half_laplace_slope)),
    "python": CustomPrior(3, half_laplace, half_laplace_draws, gradient=half_laplace_slope),
    "ball and box": Product(a=WeightedL1Ball([1.0, 2.0], 1.5), b=Box(0.0, 2.0)),
    "sphere and student": Product(a=L1Sphere(2), b=StudentT(1, 0.3, dof=6)),
    "gaussian and simplex": Product(a=Gaussian(0.2, 0.5), b=Simplex(2, [0.5, 2.0])),
    "round and sign": Product(a=L2Ball(2, 0.8), b=L1Sphere(1, 0.3)),
    "sparse and box": Product(a=SparseL1Sphere(2, sparsity=0.4), b=Box(-1.0, 1.0)),
    "gaussians": Product(a=Gaussian(0.2, 0.5), b=Product(c=Gaussian([0.0, 0.1], 0.6))),
    "boxes": Product(a=Box([0.1, 0.02], [0.5, 0.9]), b=Box(0.3, 2.0)),
    "custom block": Product(a=CustomPrior(3, numba.njit(half_laplace), half_laplace_draws)),
}
SINGLE = {name for name, prior in PRIORS.items() if not isinstance(prior, Product)}
X = np.array([[1.0, 0.5, 0.0], [0.0, 1.0, -0.5], [0.7, 0.0, 0.6], [1.0, -1.0, 0.2]])
Y, QUANTILE, RATE = np.array([0.8, 0.1, 0.5, 0.3]), 0.85, 8.0
A, B = X.T @ X / 4, Y @ X / 4
SADDLE = A - 0.3 * np.diag([0.0, 3.0, 0.0])


def pinball(prediction, y):
    return naive.LOSSES["pinball"](prediction, y, QUANTILE)


def skewed(points):
    return pinball(points @ X.T, Y).mean(axis=-1)


def loss_of_data(x, data):
    total = 0.0
    for i in range(4):
        error = data[1][i] - data[0][i, 0] * x[0] - data[0][i, 1] * x[1] - data[0][i, 2] * x[2]
        total += max(QUANTILE * error, (QUANTILE - 1) * error)
    return total / 4


def gradient_of_data(x, data):
    gradient = np.zeros(3)
    for i in range(4):
        error = data[1][i] - data[0][i, 0] * x[0] - data[0][i, 1] * x[1] - data[0][i, 2] * x[2]
        for j in range(3):
            gradient[j] += ((error < 0) - QUANTILE) * data[0][i, j] / 4
    return gradient


jitted_loss, jitted_gradient = numba.njit(loss_of_data), numba.njit(gradient_of_data)


class Batch:
    evaluate_many = staticmethod(skewed)


# Each kind of loss: its arguments, and the same loss in NumPy.
LOSSES = {
    "python": ({"loss": lambda x: jitted_loss(x, (X, Y)), "gradient": lambda x: jitted_gradient(x, (X, Y))}, skewed),
    "numba": (
        {
            "loss": numba.njit(lambda x: jitted_loss(x, (X, Y))),
            "gradient": numba.njit(lambda x: jitted_gradient(x, (X, Y))),
        },
        skewed,
    ),
    "numba-data": ({"loss": jitted_loss, "gradient": jitted_gradient, "data": (X, Y)}, skewed),
    "risk": ({"loss": EmpiricalRisk(X, Y, Loss("pinball", QUANTILE))}, skewed),
    "own-risk": ({"loss": EmpiricalRisk(X, Y, pinball)}, skewed),
    "batch": ({"loss": Batch()}, skewed),
    "quadratic": ({"loss": QuadraticLoss(A, B)}, lambda x: (x @ A * x).sum(axis=-1) / 2 - x @ B),
    "saddle": ({"loss": QuadraticLoss(SADDLE, B)}, lambda x: (x @ SADDLE * x).sum(axis=-1) / 2 - x @ B),
}
SLOW = ("python", "own-risk", "batch")  # the moves cannot tell these from the rest, so one prior is enough


def suits(method, prior, loss):
    if isinstance(PRIORS[prior], Product):
        if method in ("auto", "smc"):
            return loss == "risk" or (loss == "quadratic" and PRIORS[prior].truncates_gaussians)
        return method in ("hmc", "slice") and loss == "risk" and " and " in prior and PRIORS[prior].connected
    if method == "sweep":
        return PRIORS[prior].has_sweep and loss in ("risk", "quadratic")
    if (
        prior in ("round", "student", "simplex", "faces", "custom", "python") and loss != "risk"
    ):  # to keep the test short
        return method in ("auto", "smc") and loss in ("numba", "quadratic") and prior != "python"
    if prior == "sparse" and method in ("mixture", "slice", "hmc", "emcee"):
        return False
    if method == "surrogate" and prior not in ("ball", "box", "gaussian"):
        return False
    if method == "mixture":  # its fits take a while, and it meets every loss as Metropolis does
        return loss in ("numba", "risk") or (prior, loss) == ("ball", "batch")
    if loss == "saddle":
        return prior == "ball"
    return (method, loss) != ("hmc", "batch") and (loss not in SLOW or prior == "ball" or method in ("auto", "smc"))


def statistics(x):
    a, b, c = np.moveaxis(x, -1, 0)
    return np.stack([a, b, c, a * a, b * b, c * c, a * b, b * c, abs(x) @ [1, 2, 0.5], (x != 0).sum(axis=-1)], axis=-1)


@cache
def reference(prior, twin):
    """The statistics' means, errors and spreads, then the log evidence and its error."""
    x = naive.prior_draws(PRIORS[prior], 500_000, np.random.default_rng(0))
    (weights, log_evidence), values = naive.gibbs(RATE * twin(x)), statistics(x)
    squares = (values - (mean := weights @ values)) ** 2
    return mean, np.sqrt(weights**2 @ squares), np.sqrt(weights @ squares), log_evidence, np.sqrt(weights @ weights)


def assert_law(replicates, prior, loss):
    mean, error, spread, *_ = reference(prior, LOSSES[loss][1])
    naive.assert_mean(replicates, mean, error + 1e-9, largest_error=0.06 * spread + 1e-8)


def posterior_of(prior, loss):
    return GibbsPosterior(PRIORS[prior], rate=RATE, **LOSSES[loss][0])


def is_quick(method, prior, loss):
    """Each pair of a method and a prior compiles for seconds. `make test` has every one of each, but not every pair."""
    if isinstance(PRIORS[prior], Product):
        return method == "auto" and prior in ("ball and box", "sparse and box")
    if prior in ("custom", "python") or loss in SLOW:
        return (method, prior, loss) in {("auto", "custom", "risk"), ("auto", "ball", "python")}
    if method == "sweep":
        return PRIORS[prior].needs_sweep
    return method in ("auto", "smc") or (prior, loss) == ("ball", "numba")


def cases(*methods):
    suited = [case for case in product(methods, PRIORS, LOSSES) if suits(*case)]
    return [pytest.param(*case, marks=() if is_quick(*case) else pytest.mark.slow) for case in suited]


@pytest.mark.parametrize(
    ("method", "prior", "loss"), cases("auto", "metropolis", "mixture", "slice", "hmc", "surrogate", "sweep", "emcee")
)
def test_chains(method, prior, loss):
    length = 1024 if method == "emcee" else 8192
    if loss in SLOW or prior == "python":
        length = 2048 if method in ("auto", "metropolis", "surrogate") else 512
    draws = posterior_of(prior, loss).sample(length, method=method, rng=1, threads=1)
    assert_law(naive.batch_means(statistics(draws.values)), prior, loss)
    assert PRIORS[prior].contains(draws.values).all()
    np.testing.assert_allclose(draws.energy, RATE * LOSSES[loss][1](draws.values), atol=1e-9)


@pytest.mark.parametrize(("method", "prior", "loss"), cases("smc"))
def test_particles(method, prior, loss):
    posterior, particles = posterior_of(prior, loss), 256 if loss in SLOW or prior == "python" else 1024
    clouds = [posterior.sample_smc(particles, rng=seed, threads=1) for seed in range(24)]
    assert_law([cloud.weights @ statistics(cloud.values) for cloud in clouds], prior, loss)
    *_, log_evidence, error = reference(prior, LOSSES[loss][1])
    naive.assert_mean([np.exp(cloud.log_evidence - log_evidence) for cloud in clouds], 1, error, largest_error=0.05)


class Lognormal:
    """It stretches each coordinate by a random factor, and flips its sign at random."""

    def __init__(self, with_ratio):
        self.with_ratio = with_ratio

    def propose(self, points, rng):
        log_factors = 0.7 * rng.normal(size=points.shape)
        signs = rng.choice([1, 1, 1, -1], points.shape)
        return signs * points * np.exp(log_factors), self.with_ratio * log_factors.sum(axis=1)


@pytest.mark.parametrize("prior", ["ball", "gaussian", "box"])
def test_a_users_move_in_chains_and_in_particles(prior):
    posterior = posterior_of(prior, "risk")
    draws = posterior.sample(4096, method=Lognormal(True), rng=1)
    assert draws.method == "own"
    assert_law(naive.batch_means(statistics(draws.values)), prior, "risk")
    clouds = []
    for seed in range(16):
        smc = SMC(posterior.prior, rng=seed, method=Lognormal(True))
        smc.update(posterior.loss, RATE)
        clouds.append(smc.cloud)
    assert_law([cloud.weights @ statistics(cloud.values) for cloud in clouds], prior, "risk")


def test_the_manuals_move_passes_and_fails_without_its_ratio():
    manual = (Path(__file__).parents[2] / "docs" / "sampling.md").read_text()
    code, names = re.search(r"^class Stretch:.*?(?=^\S)", manual, re.DOTALL | re.MULTILINE)[0], {"np": np}
    exec(code, names)
    assert len(code.splitlines()) < 20

    class WithoutRatio(names["Stretch"]):
        def propose(self, points, rng):
            return super().propose(points, rng)[0], 0.0

    posterior = posterior_of("box", "risk")
    draws = posterior.sample(4096, method=names["Stretch"](), rng=1)
    assert_law(naive.batch_means(statistics(draws.values)), "box", "risk")
    with pytest.raises(AssertionError, match="biased"):
        draws = posterior.sample(4096, method=WithoutRatio(), rng=1)
        assert_law(naive.batch_means(statistics(draws.values)), "box", "risk")


@pytest.mark.parametrize(("prior", "loss"), sorted(product(SINGLE - {"python"}, ["numba", "quadratic"])))
def test_stream(prior, loss):
    x = np.array(list(islice(posterior_of(prior, loss).stream(1), 16_000)))
    assert_law(naive.batch_means(statistics(x[None]), 32), prior, loss)


def test_quadratic_losses_take_their_own_paths():
    assert posterior_of("gaussian", "quadratic").sample(8).method == "exact"
    assert posterior_of("ball", "quadratic").sample(8).method == "slice"


def test_the_test_fails_a_biased_move(monkeypatch):
    import emcee

    class Biased(emcee.moves.DEMove):
        """With a Hastings factor that a symmetric proposal must not have."""

        def get_proposal(self, old, others, random):
            new, factors = super().get_proposal(old, others, random)
            return new, factors + np.log(abs(new).sum(axis=1) / abs(old).sum(axis=1))

    monkeypatch.setattr(emcee.moves, "DEMove", Biased)
    with pytest.raises(AssertionError, match="biased"):
        test_chains("emcee", "ball", "numba")


def test_the_test_fails_frozen_chains():
    x = posterior_of("ball", "numba").sample(1, chains=32, rng=1).values
    with pytest.raises(AssertionError, match="too noisy"):
        assert_law(statistics(x[:, 0]), "ball", "numba")


@pytest.mark.parametrize(
    ("method", "prior", "loss", "message"),
    [(method, "sparse", "numba", "use 'metropolis'") for method in ("mixture", "slice", "hmc", "emcee")]
    + [("surrogate", "sphere", "numba", "needs an l1 ball or a Gaussian")]
    + [("sweep", "custom", "risk", "needs a built-in prior"), ("sweep", "student", "numba", "compiled EmpiricalRisk")]
    + [("hmc", "ball", "batch", "needs a gradient"), ("nuts", "ball", "numba", "method must be one of")],
)
def test_an_unsuitable_method_says_so(method, prior, loss, message):
    with pytest.raises(ValueError, match=message):
        posterior_of(prior, loss).sample(method=method)
