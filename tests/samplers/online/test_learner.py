"""`OnlineEWA` against quadrature and against plain exponential weights, and its several doors against each other."""

import copy
import gc
import math
import pickle

import numba
import numpy as np
import pytest

import samplers
from samplers import (
    SMC,
    CustomPrior,
    EmpiricalRisk,
    Gaussian,
    GibbsPosterior,
    L1Ball,
    L1Sphere,
    Loss,
    OnlineEWA,
    Simplex,
    SparseL1Sphere,
    StudentT,
    WeightedL1Ball,
)
from tests import naive

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 2))
Y = np.where(np.arange(300) < 150, X @ [0.5, 0.2], X @ [-0.2, 0.3]) + 0.5 * RNG.normal(size=300)
WEIGHTS = RNG.choice([0.0, 0.5, 3.0], 300)
BALL, GRID = WeightedL1Ball([1, 2]), naive.ball_grid([1, 2], 1, 300)


def cauchy(prediction, y):
    return np.log1p((prediction - y) ** 2)


def laplace_density(x):
    return -np.abs(x).sum()


def laplace_draws(size, rng):
    return rng.laplace(size=(size, 2))


def falling(t):
    return 20 / math.sqrt(t)


CAUCHY = Loss(numba.njit(cauchy))
CUSTOM = CustomPrior(2, numba.njit(laplace_density), laplace_draws)


def assert_follows(cloud, points, energy):
    weights, log_evidence = naive.gibbs(energy)
    mean = weights @ points
    sd = np.sqrt(weights @ (points - mean) ** 2)
    assert np.all(np.abs(cloud.mean() - mean) < 0.15 * sd) and np.all(np.abs(cloud.std() - sd) < 0.15 * sd)
    assert cloud.log_evidence == pytest.approx(log_evidence, abs=0.7)


def bits(learner):
    cloud = learner.cloud
    return cloud.values.tobytes(), cloud.weights.tobytes(), cloud.log_evidence, learner.rounds


@pytest.mark.parametrize("name", naive.LOSSES)
def test_rounds_that_only_reweight_are_exponential_weights_on_the_particles(name):
    learner, y = OnlineEWA(L1Sphere(2), name, rate=0.01, particles=200, rng=0), naive.labels(name, np.sign(Y[:100]))
    expected, log_evidence = naive.ewa_on_points(learner.cloud.values, X[:100], y, naive.LOSSES[name], 0.01)
    run = learner.run(X[:100], y)
    np.testing.assert_allclose(run.predictions, expected, atol=1e-5)
    assert learner.cloud.log_evidence == pytest.approx(log_evidence, abs=1e-4)
    assert run.loss == pytest.approx(naive.LOSSES[name](run.predictions, y).mean())


@pytest.mark.parametrize(
    "loss", ["squared", "absolute", CAUCHY, cauchy], ids=["squared", "absolute", "numba", "python"]
)
@pytest.mark.parametrize(
    "options",
    [{}, {"discount": 0.95}, {"discount": 0.5, "rate": 9.0}, {"rate": falling}, {"weights": WEIGHTS}],
    ids=["plain", "discount", "short memory", "falling rate", "weights"],
)
def test_the_law_against_quadrature(loss, options):
    options = dict(options)
    weights, rate = options.pop("weights", np.ones(300)), options.get("rate", 1.0)
    learner, summed = OnlineEWA(BALL, loss, particles=2048, rng=0, **options), 0.0
    twin = naive.LOSSES.get(loss, cauchy)
    for t in range(1, 61 if loss is cauchy else 201):
        learner.update(X[t], Y[t], weight=weights[t])
        summed = options.get("discount", 1.0) * summed + weights[t] * twin(GRID @ X[t], Y[t])
        if t in (3, 60, 200):
            assert_follows(learner.cloud, GRID, (rate(t) if callable(rate) else rate) * summed)


@pytest.mark.parametrize(
    "prior",
    [
        *(Gaussian([0.3, 0.0], [0.5, 2.0]), L1Ball(2, 0.2), L1Sphere(2), Simplex(2, [0.3, 2.0])),
        *(pytest.param(prior, marks=pytest.mark.slow) for prior in (SparseL1Sphere(2), StudentT(2, 0.1), CUSTOM)),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_every_prior_against_importance_sampling(prior):
    points, learner = prior.sample(400_000, rng=1), OnlineEWA(prior, "absolute", discount=0.98, particles=2048, rng=0)
    learner.run(X[:60], Y[:60])
    assert_follows(learner.cloud, points, np.abs(points @ X[:60].T - Y[:60]) @ 0.98 ** np.arange(59, -1, -1))


@pytest.mark.parametrize("dim", [10, 30])
def test_a_conjugate_law_in_more_dimensions(dim):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(400, dim)).cumsum(axis=1)
    y = rows[:, 0] + rng.normal(size=400)
    learner = OnlineEWA(Gaussian(np.zeros(dim), 1.0), rate=0.5, particles=2048, rng=0)
    learner.run(rows, y)
    covariance = np.linalg.inv(rows.T @ rows + np.eye(dim))
    sd, marginal = np.sqrt(covariance.diagonal()), rows @ rows.T + np.eye(400)
    assert np.all(np.abs(learner.cloud.mean() - covariance @ rows.T @ y) < 0.15 * sd)
    np.testing.assert_allclose(learner.cloud.std(), sd, rtol=0.1)
    log_evidence = -0.5 * (y @ np.linalg.solve(marginal, y) + np.linalg.slogdet(marginal)[1])
    assert learner.cloud.log_evidence == pytest.approx(log_evidence, abs=1.5)


def test_a_large_offset_of_y_and_of_theta():
    learner = OnlineEWA(Gaussian([1e9, 0.0], 1.0), "absolute", rate=2.0, rng=0)
    twin = OnlineEWA(Gaussian([0.0, 0.0], 1.0), "absolute", rate=2.0, rng=0)
    rows = np.column_stack([np.ones(100), X[:100, 0]])
    shifted, plain = learner.run(rows, Y[:100] + 1e9), twin.run(rows, Y[:100])
    np.testing.assert_allclose(shifted.predictions[20:] - 1e9, plain.predictions[20:], atol=0.05)


@numba.njit
def play(source, X, y, draws):
    for t in range(len(y)):
        samplers.draw(source, draws[t])
        samplers.update(source, X[t], y[t])


@pytest.mark.parametrize(
    "options", [{}, {"loss": "absolute", "discount": 0.6}, {"loss": CAUCHY, "rate": falling}, {"loss": cauchy}]
)
def test_a_loop_a_run_and_a_source_give_the_same_bits(options):
    looped, ran, compiled = (OnlineEWA(BALL, particles=100, rng=0, **options) for _ in range(3))
    run, draws = ran.run(X[:80], Y[:80]), np.empty((80, 2))
    play(compiled.source(80), X[:80], Y[:80], draws)
    for t in range(80):
        assert looped.predict(X[t]) == run.predictions[t]
        np.testing.assert_array_equal(looped.draw(), run.draws[t])
        looped.update(*((X[t], Y[t]) if t % 2 else (list(X[t]), np.array(Y[t]))))
    np.testing.assert_array_equal(draws, run.draws)
    assert bits(looped) == bits(ran) == bits(compiled)


def test_no_prediction_or_draw_depends_on_its_own_or_a_later_y():
    first, second = (OnlineEWA(BALL, rng=0).run(X, np.where(np.arange(300) < 99, Y, other)) for other in (Y, -Y))
    np.testing.assert_array_equal(first.predictions[:100], second.predictions[:100])
    np.testing.assert_array_equal(first.draws[:100], second.draws[:100])
    assert first.predictions[100] != second.predictions[100]


def test_draws_follow_the_weights():
    learner = OnlineEWA(L1Sphere(2), particles=50, rng=0)
    learner.update(X[0], Y[0], weight=0.5)
    draws = np.empty((8000, 2))
    samplers.draw(learner.source(1), draws)
    naive.assert_mean(draws, learner.cloud.mean())


def test_each_of_many_learners_has_its_own_law():
    learners = OnlineEWA(BALL, "absolute", rate=falling, discount=0.99, particles=2048, size=3, rng=0)
    rng, summed = np.random.default_rng(0), np.zeros((3, len(GRID)))
    for t in range(60):
        which = rng.integers(3, size=2)  # which may name one learner twice
        y = Y[t] * (which - 1.0)
        learners.update(X[[t, t]], y, which, weight=[1.0, 0.5])
        for k, own, weight in zip(which, y, (1.0, 0.5), strict=True):
            summed[k] = 0.99 * summed[k] + weight * np.abs(GRID @ X[t] - own)
    assert learners.rounds.sum() == 120 and learners.draw([2, 0]).shape == (2, 2) and learners.draw(1).shape == (2,)
    for learner, own in zip(learners, summed, strict=True):
        assert_follows(learner.cloud, GRID, falling(learner.rounds) * own)
    laws = np.array(
        [naive.gibbs(falling(learner.rounds) * own)[0] for learner, own in zip(learners, summed, strict=True)]
    )
    means = laws @ GRID @ X[0]
    assert np.all(np.abs(learners.predict(X[[0, 0, 0]]) - means) < 0.05 * np.sqrt(laws @ (GRID @ X[0]) ** 2 - means**2))


def test_many_learners_give_the_same_bits_on_any_threads_and_one_by_one():
    rows, y = np.stack([X] * 8), np.outer(np.linspace(-1, 1, 8), Y)
    one, two, singly = (OnlineEWA(BALL, size=8, rng=0, threads=threads) for threads in (1, 2, 1))
    np.testing.assert_array_equal(one.run(rows, y).draws, two.run(rows, y).draws)
    for k, learner in enumerate(singly):
        learner.run(X, y[k])
        assert bits(learner) == bits(one[k]) == bits(two[k])


@pytest.mark.parametrize(
    ("x", "y", "weight", "message"),
    [
        (np.ones(3), 1.0, 1.0, "shape"),
        (np.ones((1, 2)), 1.0, 1.0, "shape"),
        (np.array([1.0, np.nan]), 1.0, 1.0, r"x\[.*1\] is NaN"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), 1.0, 1.0, "missing"),
        (np.ones(2), np.inf, 1.0, "y.* is inf"),
        (np.ones(2), 0.0, 1.0, "labels -1 and 1"),
        (np.ones(2), 1.0, -1.0, "weight"),
    ],
)
def test_a_bad_row_changes_no_learner(x, y, weight, message):
    learner, learners = OnlineEWA(BALL, "logistic", rng=0), OnlineEWA(BALL, "logistic", size=2, rng=0)
    before = bits(learner), bits(learners[0])
    with pytest.raises(ValueError, match=message):
        learner.update(x, y, weight=weight)
    with pytest.raises(ValueError, match=message):
        learners.update([np.ones(x.shape), x], [1.0, y], weight=[1.0, weight])
    if type(x) is np.ndarray and x.ndim == 1:
        with pytest.raises(ValueError, match="must be"):
            samplers.update(learner.source(1), x, y, weight)
    assert (bits(learner), bits(learners[0])) == before


def test_a_loss_that_fails_in_a_later_learner_or_row_changes_nothing():
    root = Loss(numba.njit(lambda prediction, y: math.sqrt(y) * (prediction - y) ** 2))
    learners, twins = (OnlineEWA(BALL, root, rate=30.0, discount=0.5, size=3, rng=0) for _ in range(2))
    with pytest.raises(ValueError, match="NaN"):
        learners.update(X[:3], [0.5, 0.5, -1.0])
    with pytest.raises(ValueError, match="NaN"):
        learners.run(np.stack([X[:90]] * 3), np.where(np.arange(270).reshape(3, 90) == 260, -1.0, 0.5))
    for group in (learners, twins):
        group.update(X[:3], [0.5, 0.2, 0.1])
    assert list(map(bits, learners)) == list(map(bits, twins))
    np.testing.assert_array_equal(learners.draw(), twins.draw())


def test_update_refuses_the_source_of_a_prior():
    teach = numba.njit(lambda source: samplers.update(source, np.ones(2), 1.0))
    with pytest.raises(TypeError, match="source of a learner"):
        teach(L1Ball(2).source(rng=0))


def test_a_source_runs_out_of_room_and_outlives_its_learner():
    learner = OnlineEWA(BALL, rng=0)
    with pytest.raises(ValueError, match="out of room"):
        play(learner.source(5), X, Y, np.empty(X.shape))
    assert learner.rounds == 5
    kept = OnlineEWA(BALL, cauchy, rate=5.0, particles=64, rng=0)
    source, draws = copy.copy(kept).source(20), np.empty((20, 2))
    gc.collect()
    play(source, X[:20], Y[:20], draws)
    np.testing.assert_array_equal(draws, kept.run(X[:20], Y[:20]).draws)


@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.parametrize("loss", [cauchy, naive.LOSSES["absolute"]], ids=["particles", "sites"])
def test_ctrl_c_in_run_leaves_the_learner_whole_and_says_where(size, loss):
    def stopping(prediction, y):
        if armed and np.any(y == Y[25]):
            raise KeyboardInterrupt
        return loss(prediction, y)

    rows, y = (X[:40], Y[:40]) if size is None else (np.stack([X[:40]] * 2), np.stack([-Y[:40], Y[:40]]))
    (learner, twin), armed = (OnlineEWA(BALL, stopping, particles=64, size=size, rng=0) for _ in range(2)), True
    with pytest.raises(KeyboardInterrupt) as interrupt:
        learner.run(rows, y)
    armed, done = False, np.max(learner.rounds)
    assert np.all(learner.rounds == done) and f"first {done} rows" in str(interrupt.value)
    assert done == 25 if (loss, size) == (cauchy, None) else done <= 25
    rest = learner.run(rows[..., done:, :], y[..., done:])
    np.testing.assert_array_equal(rest.predictions, twin.run(rows, y).predictions[..., done:])


@pytest.mark.parametrize(
    ("options", "given"),
    [
        ({"prior": BALL}, {}),
        ({"prior": L1Sphere(2), "loss": Loss("huber", 0.3), "discount": 0.7, "size": 2}, {}),
        ({"prior": BALL, "loss": CAUCHY, "rate": falling}, {"loss": CAUCHY, "rate": falling}),
        pytest.param({"prior": CUSTOM}, {"prior": CUSTOM}, marks=pytest.mark.slow),
    ],
)
def test_a_saved_or_copied_learner_goes_on_with_the_same_bits(options, given, tmp_path):
    learner = OnlineEWA(**options, particles=100, rng=0)
    rows, y = (np.stack([X, -X]), np.stack([Y, Y])) if learner.size else (X, Y)
    learner.run(rows[..., :70, :], y[..., :70])
    learner.save(tmp_path / "learner")
    if given:
        with pytest.raises(ValueError, match="is not stored"):
            samplers.load(tmp_path / "learner")
    twins = [samplers.load(tmp_path / "learner", **given), copy.copy(learner), pickle.loads(pickle.dumps(learner))]
    expected = learner.run(rows[..., 70:, :], y[..., 70:])
    for twin in twins:
        np.testing.assert_array_equal(twin.run(rows[..., 70:, :], y[..., 70:]).draws, expected.draws)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_with_a_discount_the_past_stops_growing(loss):
    learner, smc = OnlineEWA(BALL, loss, discount=0.8, particles=64, rng=0), SMC(BALL, 64, discount=0.8, rng=0)
    for t in np.arange(600) % 300:
        learner.update(X[t], Y[t])
        smc.update(EmpiricalRisk(X[t : t + 1], Y[t : t + 1], loss if t % 2 else "huber"))
    kept = [term.loss for term in (learner.posterior.term, *smc.posterior.loss.terms)]
    assert max(len(rows.table.values) for rows in kept) < 170


def test_a_risk_with_weights_is_one_with_repeated_rows():
    counts = np.array([2, 0, 1, 3])
    weighted = EmpiricalRisk(X[:4], Y[:4], "absolute", weights=counts)
    repeated = EmpiricalRisk(X[:4].repeat(counts, axis=0), Y[:4].repeat(counts), "absolute")
    assert 4 * weighted([0.1, 0.2]) == pytest.approx(6 * repeated([0.1, 0.2]))
    assert_follows(
        GibbsPosterior(BALL, weighted, 4.0).sample_smc(2048, rng=0), GRID, np.abs(GRID @ X[:4].T - Y[:4]) @ counts
    )


@numba.njit
def uniform_noise(prediction, y):
    return 0.0 if abs(prediction - y) < 1 else np.inf


@pytest.mark.slow
def test_a_cloud_under_hard_constraints_can_be_diagnosed():
    rng = np.random.default_rng(2)
    X = np.column_stack([np.ones(100), rng.normal(size=100)])
    y = X @ [1, 2] + rng.uniform(-1, 1, 100)
    learner = OnlineEWA(Gaussian([0, 0], 2.0), uniform_noise, rng=0)
    learner.run(X, y)
    line, cell = np.linspace(-0.3, 0.3, 301, retstep=True)
    grid = np.stack(np.meshgrid(1 + line, 2 + line), axis=-1).reshape(-1, 2)
    allowed = grid[np.abs(grid @ X.T - y).max(axis=1) < 1]
    exact = np.log(np.exp(-(allowed**2).sum(axis=1) / 8).sum() * cell**2 / (8 * np.pi))
    assert learner.cloud.log_evidence_error < 0.5 and abs(learner.cloud.log_evidence - exact) < 0.6
    assert abs(learner.posterior.sample_smc(rng=0).log_evidence - exact) < 0.6


def test_load_refuses_parts_that_are_not_the_learners(tmp_path):
    learner = OnlineEWA(Gaussian([0.0], 1.0), lambda prediction, y: abs(prediction - y), particles=64, rng=0)
    learner.update([1.0], 3.0)
    learner.save(path := tmp_path / "learner.ewa")
    with pytest.raises(ValueError, match="holds its own rate"):
        samplers.load(path, loss=lambda prediction, y: abs(prediction - y), rate=2.0)
    with pytest.raises(ValueError, match="not the one"):
        samplers.load(path, loss=lambda prediction, y: (prediction - y) ** 2)


@pytest.mark.parametrize(
    ("prior", "move"), [(BALL, "importance"), (L1Sphere(30, 0.1), "pcn"), (StudentT(2, 0.1), "sweep")]
)
def test_the_plan_names_the_last_renewal(prior, move, tmp_path):
    given = {"loss": CAUCHY} if prior is BALL else {}  # a convex loss would be carried by sites there
    learner = OnlineEWA(prior, **given, rate=20.0, particles=256, rng=0)
    assert prior is BALL or learner.cloud.plan.move == "none"
    rows = np.random.default_rng(0).normal(size=(100, prior.dim))
    learner.run(rows, 0.3 * rows[:, 0])
    learner.save(tmp_path / "learner.ewa")
    assert learner.cloud.plan.move == move
    assert (
        learner.cloud.plan
        == copy.copy(learner).cloud.plan
        == samplers.load(tmp_path / "learner.ewa", **given).cloud.plan
    )
