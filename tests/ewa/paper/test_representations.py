"""EWA-LL over several indices and over feature maps, and its gradient in many dimensions."""

import pickle

import jax.numpy as jnp
import numba
import numpy as np
import pytest
from matplotlib.figure import Figure

import ewa
from ewa import EWALL, BallEWA, Chebyshev, FeatureMap, Fourier, GaussianEWA, Indices, OnlineGradient
from samplers import Box, Gaussian, GibbsPosterior, L1Ball, L1Sphere, Product
from tests import naive

ZETA, ETA = 2.0, 40.0
LINKS = GaussianEWA(Chebyshev(3), scale=1.0, zeta=ZETA)
TWINS = {"mix": naive.mix_loss, "prequential": naive.prequential_loss}


def tasks(lengths, dim=2, seed=0):
    rng, stream = np.random.default_rng(seed), []
    for n in lengths:
        X = rng.uniform(-1, 1, (n, dim))
        stream.append((X, rng.normal() + rng.normal() * X[:, 0] + X[:, -1] ** 2 + 0.4 * rng.normal(size=n)))
    return stream


def additive(features, dictionary=lambda z: naive.chebyshev(z, 3)):
    """From features (..., rows, k): the constant, and then the other functions of each."""
    values = dictionary(features)
    return np.concatenate([values[..., 0, :1], values[..., 1:].reshape(*features.shape[:-1], -1)], axis=-1)


def indices_of(thetas, X):
    return np.einsum("tkj,ij->tik", thetas.reshape(len(thetas), -1, X.shape[1]), X)


def box_grid(dim, side):
    axis = (np.arange(side) + 0.5) / side * 2 - 1
    return np.stack(np.meshgrid(*[axis] * dim), axis=-1).reshape(-1, dim)


def soft_steps(theta, X, tanh=np.tanh):
    """Two features from two or three parameters."""
    return tanh(2 * (X - theta[:2]) * (1 + 0.5 * theta[-1]))


@numba.njit
def compiled_steps(theta, X):
    return np.tanh(2 * (X - theta[:2]) * (1 + 0.5 * theta[-1]))


def jax_steps(theta, X):
    return soft_steps(theta, X, jnp.tanh)


def steps_of(thetas, X):
    return np.array([soft_steps(theta, X) for theta in thetas])


def cube(dim):
    return Box(-np.ones(dim), np.ones(dim))


@pytest.mark.parametrize(
    ("representation", "features", "dim", "columns", "kind"),
    [
        (Indices(2), indices_of, 2, 1, "mix"),
        pytest.param(Indices(3), indices_of, 3, 1, "prequential", marks=pytest.mark.slow),
        (FeatureMap(soft_steps), steps_of, 2, 2, "mix"),
        pytest.param(FeatureMap(compiled_steps), steps_of, 3, 2, "prequential", marks=pytest.mark.slow),
        pytest.param(FeatureMap(jax_steps), steps_of, 3, 2, "mix", marks=pytest.mark.slow),
    ],
    ids=["two indices", "three indices", "python", "numba", "jax"],
)
def test_pi_t_against_quadrature(representation, features, dim, columns, kind):
    grid, stream, found = box_grid(dim, 80 if dim == 2 else 26), tasks([20, 3, 25], columns), []
    energy = sum(ETA * TWINS[kind](additive(features(grid, X)), y, 1.0, ZETA) for X, y in stream)
    weights, log_evidence = naive.gibbs(energy)
    for seed in range(12):
        learner = EWALL(cube(dim), LINKS, eta=ETA, representation=representation, task_loss=kind, rng=seed)
        for X, y in stream:
            learner.learn_task(X, y)
        cloud = learner.cloud
        found.append([*cloud.mean(), *cloud.weights @ cloud.values**2, cloud.log_evidence - log_evidence])
    naive.assert_mean(found, [*weights @ grid, *weights @ grid**2, 0.0], 0.003, largest_error=0.06)


@pytest.mark.parametrize(
    ("count", "kind", "dictionary"),
    [(1, "mix", "Chebyshev"), (1, "prequential", "Fourier"), (2, "mix", "Chebyshev"), (2, "prequential", "Chebyshev")],
)
def test_the_gradient_against_differences_of_the_slow_twin(count, kind, dictionary):
    stream, step = tasks([15, 1, 30], 4), 1e-5
    slow = {"Chebyshev": naive.chebyshev, "Fourier": naive.fourier}[dictionary]
    links = GaussianEWA({"Chebyshev": Chebyshev, "Fourier": Fourier}[dictionary](3), scale=1.0, zeta=ZETA)
    learner = EWALL(L1Ball(4 * count), links, eta=ETA, representation=Indices(count), task_loss=kind, rng=0)
    for X, y in stream:
        learner.learn_task(X, y)

    def energy(thetas):
        phis = [additive(indices_of(thetas, X), lambda z: slow(z, 3)) for X, _ in stream]
        return sum(ETA * TWINS[kind](phi, y, 1.0, ZETA) for phi, (_, y) in zip(phis, stream, strict=True))

    thetas = 0.9 * learner.prior.sample(19, rng=1)
    expected = np.array([energy(thetas + h) - energy(thetas - h) for h in step * np.eye(4 * count)]).T / (2 * step)
    losses, gradients = learner.posterior.loss.gradient_many(thetas)
    np.testing.assert_allclose(losses, energy(thetas), rtol=1e-4)
    np.testing.assert_allclose(gradients, expected, atol=1e-3 * np.abs(expected).max())


def test_a_jax_map_has_the_loss_and_the_gradient_of_the_indices_that_it_spells_out():
    stream, thetas, found = tasks([300, 7], 4), L1Ball(8).sample(19, rng=1), []
    for representation in Indices(2), FeatureMap(lambda theta, X: jnp.dot(X, theta.reshape(2, 4).T)):
        learner = EWALL(L1Ball(8), LINKS, eta=1.0, representation=representation, task_loss="mix", particles=32, rng=0)
        for X, y in stream:
            learner.learn_task(X, y)
        found.append(np.column_stack(learner.posterior.loss.gradient_many(thetas)))
    np.testing.assert_allclose(*found, atol=1e-3)


def learned(dim, count, seed, **options):
    theta, stream = ewa.simulate(count, 50, dim, rng=0)
    links = GaussianEWA(Chebyshev(8), scale=1 / np.arange(1, 9), zeta=1 / (2 * 0.3**2))
    learner = EWALL(L1Sphere(dim), links, eta=50 * links.zeta, task_loss="mix", rng=seed, **options)
    for X, y in stream:
        learner.learn_task(X, y)
    return theta, learner


@pytest.mark.slow
@pytest.mark.parametrize("count", [8, 40])
def test_fifty_features_against_a_long_batch_run(count):
    theta, learner = learned(50, count, 0)
    posterior = learner.posterior
    draws = GibbsPosterior(posterior.prior, posterior.loss, posterior.rate, symmetric=True).sample(2000, rng=0)
    assert draws.diagnose().converged
    scale = np.sqrt((draws.values**2).mean(axis=(0, 1)))

    def moments(points, weights, energy):  # which the sign leaves alone
        return [*weights @ (points / scale) ** 2, weights @ np.abs(points @ theta) / (theta @ theta), weights @ energy]

    flat = draws.values.reshape(-1, 50)
    expected = moments(flat, np.full(len(flat), 1 / len(flat)), draws.energy.ravel())
    learners = [learned(50, count, seed)[1] for seed in range(16)]
    reference_error = np.array([0.03] * 50 + [0.003, 0.1])
    for carriers in [one._posterior.pi for one in learners], [one.cloud._population for one in learners]:
        found = [moments(one.points, np.exp(one.log_weights), one.energies) for one in carriers]
        naive.assert_mean(found, expected, reference_error, largest_error=5 * reference_error + 0.1)


def test_a_cloud_in_many_dimensions_is_whole_and_reading_it_changes_nothing():
    (_, read), (_, unread) = learned(16, 10, 0), learned(16, 10, 0)
    cloud = read.cloud
    assert len(np.unique(cloud.values, axis=0)) > 240
    assert cloud.plan.move == "hmc"
    assert cloud.log_evidence == pytest.approx(read.posterior.sample_smc(rng=0).log_evidence, abs=2.0)
    ((X, y),) = tasks([20], 16)
    for _ in range(2):
        np.testing.assert_array_equal(read.learn_task(X, y).predictions, unread.learn_task(X, y).predictions)


def two_directions(seed=0):
    rng, links = np.random.default_rng(0), GaussianEWA(Chebyshev(2), scale=2.0, zeta=5.0)
    prior = Product(a=L1Sphere(8), b=L1Sphere(8))
    learner = EWALL(prior, links, eta=150.0, representation=Indices(2), task_loss="mix", predict="average", rng=seed)
    for _ in range(12):
        X = rng.uniform(-1, 1, (30, 8))
        learner.learn_task(X, X[:, :2] @ rng.normal(size=2) + 0.3 * rng.normal(size=30))
    return learner


def test_a_diagnosis_is_not_fooled_by_the_order_and_the_signs_of_the_indices():
    learner = two_directions()
    draws = learner.posterior.sample(init=learner.cloud, rng=0)
    assert np.abs(draws["a"][..., :2]).sum(axis=-1).mean() > 0.8
    assert draws.diagnose().converged
    assert pickle.loads(pickle.dumps(draws)).diagnose().converged
    # With its indices swapped and mirrored, one chain is the same model. With its features swapped, it is another.
    for order, is_same in (np.roll(np.arange(16), 8), True), (np.arange(16)[::-1], False):
        changed = draws.extend(1)
        changed.values[0] = -changed.values[0][:, order]
        assert changed.diagnose().converged == is_same


def test_the_pictures_show_the_indices_and_a_tasks_links():
    learner, X = two_directions(), np.random.default_rng(1).uniform(-1, 1, (200, 8))
    weights = np.asarray(ewa.plots.shared_indices(learner, ax=Figure().subplots()).images[0].get_array())
    assert np.abs(weights[:, :2]).sum() > 1.6
    lines = ewa.plots.task_links(learner, X, X @ (3 * weights[0] - weights[1]), ax=Figure().subplots()).lines
    assert [np.polyfit(*line.get_data(), 1)[0] for line in lines] == pytest.approx([3, -1], abs=0.1)


class MeanOfFeatures:
    def start(self, rng):
        return self

    def predict(self, z):
        return z.mean()

    def update(self, z, y):
        pass


@pytest.mark.parametrize(
    ("links", "slow"),
    [
        (LINKS, lambda z, y: naive.ridge_predictions(additive(z), y, 1.0, ZETA)),
        (
            GaussianEWA([lambda z: 1, lambda z: z, lambda z: 2 * z**2 - 1], scale=1.0, zeta=ZETA),
            lambda z, y: naive.ridge_predictions(additive(z), y, 1.0, ZETA),
        ),
        (MeanOfFeatures(), lambda z, y: z.mean(axis=1)),
    ],
    ids=["built in", "own dictionary", "own learner"],
)
def test_a_task_is_predicted_by_the_sum_of_its_links(links, slow):
    ((X, y),) = tasks([25])
    learner = EWALL(L1Ball(4), links, eta=1.0, representation=Indices(2), predict="average", particles=32, rng=0)
    expected = np.mean([slow(z, y) for z in indices_of(learner._posterior.pi.points, X)], axis=0)
    np.testing.assert_allclose(learner.learn_task(X, y).predictions, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "links",
    [BallEWA(Chebyshev(3), radius=6.0, zeta=ZETA), OnlineGradient(Chebyshev(3), radius=6.0, step=0.05)],
    ids=lambda links: type(links).__name__,
)
def test_the_other_learners_find_two_indices(links):
    learner = EWALL(L1Ball(8, 2.0), links, eta=100.0, representation=Indices(2), rng=0)
    for X, y in tasks([60] * 15, 4):
        learner.learn_task(X / 2, y)
    sizes = (learner.cloud.weights @ np.abs(learner.cloud.values)).reshape(2, 4).sum(axis=0)
    assert sizes[0] > 2 * sizes[1:3].max()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda features: 3 * features, r"in task 2, feature \d is .* must lie in \[-1, 1\]"),
        (lambda features: np.nan * features, "in task 2, feature 0 is nan"),
        (lambda features: features[:, :1], r"in task 2, the feature map must return the shape \(7, 2\)"),
    ],
    ids=["outside", "nan", "shape"],
)
def test_a_bad_feature_names_its_task_and_changes_nothing(fault, message):
    def faulty(theta, X):
        return fault(soft_steps(theta, X)) if len(X) == 7 else soft_steps(theta, X)

    first, bad, last = tasks([10, 7, 12])
    upset, calm = (EWALL(cube(2), LINKS, eta=ETA, representation=FeatureMap(faulty), rng=0) for _ in range(2))
    for learner in upset, calm:
        learner.learn_task(*first)
    with pytest.raises(ValueError, match=message):
        upset.learn_task(*bad)
    np.testing.assert_array_equal(upset.learn_task(*last).predictions, calm.learn_task(*last).predictions)
    np.testing.assert_array_equal(upset.cloud.values, calm.cloud.values)


def test_a_nan_in_a_jax_maps_gradient_is_named():
    corner = FeatureMap(lambda theta, X: jnp.tanh(jnp.sqrt(jnp.maximum(X @ theta, 0)))[:, None])
    learner = EWALL(Gaussian(np.zeros(16), 1.0), LINKS, eta=1000.0, representation=corner, particles=32, rng=0)
    with pytest.raises(ValueError, match=r"in task 1, .* NaN in the gradient"):
        learner.learn_task(*tasks([30], 16)[0])
    assert learner.tasks_seen == 0


def test_a_representation_that_does_not_suit_is_refused():
    with pytest.raises(ValueError, match="cannot hold 2 indices"):
        EWALL(L1Ball(5), LINKS, eta=1.0, representation=Indices(2))
    with pytest.raises(ValueError, match="bounded prior"):
        EWALL(Gaussian(np.zeros(4), 1.0), LINKS, eta=1.0, representation=Indices(2))
    with pytest.raises(TypeError, match="FeatureMap"):
        EWALL(L1Ball(2), LINKS, eta=1.0, representation=soft_steps)
    with pytest.raises(ValueError, match=r"in task 1, X\[0, 0\] is 2"):
        EWALL(L1Ball(4), LINKS, eta=1.0, representation=Indices(2)).learn_task([[2.0, 0.0]], [1.0])


@pytest.mark.parametrize(
    ("prior", "representation", "columns"),
    [
        (Product(a=L1Sphere(8), b=L1Sphere(8)), Indices(2), 8),
        (L1Sphere(16), None, 16),
        (Product(centres=Gaussian([0.0, 0.0], 1.0), slope=Box(0.0, 1.0)), FeatureMap(soft_steps), 2),
    ],
    ids=["indices", "one index", "feature map"],
)
def test_a_saved_learner_goes_on_as_the_first_does(prior, representation, columns, tmp_path):
    stream, path = tasks([20] * 5, columns), tmp_path / "model.ewa"
    learner = EWALL(prior, LINKS, eta=ETA, representation=representation, task_loss="mix", predict="average", rng=0)
    for X, y in stream[:3]:
        learner.learn_task(X, y)
    learner.save(path)
    own = {"representation": representation} if isinstance(representation, FeatureMap) else {}
    if own:
        with pytest.raises(ValueError, match=r"your own representation \(FeatureMap\(soft_steps"):
            ewa.load(path)
        with pytest.raises(TypeError, match="must be the FeatureMap"):
            ewa.load(path, representation=soft_steps)
    loaded = ewa.load(path, **own)
    for X, y in stream[3:]:
        np.testing.assert_array_equal(loaded.learn_task(X, y).predictions, learner.learn_task(X, y).predictions)
    assert loaded.cloud.names == learner.cloud.names
