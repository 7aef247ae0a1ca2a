"""What the estimators learn, on streams whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone

import ewa
from ewa import SingleIndexClassifier, SingleIndexRegressor

THETA = np.array([0.6, -0.3, 0.1, 0.0])


def curve(rows, seed=0, theta=THETA):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, len(theta)))
    return X, np.sin(2 * X @ theta) + 0.2 * rng.normal(size=rows)


def late_error(X, y, **settings):
    predictions = SingleIndexRegressor(random_state=0, **settings).learn_task(X, y).predictions
    return np.mean((predictions - y)[len(y) // 2 :] ** 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("x_scale", "y_scale", "y_shift"), [(1, 1e6, 0), (1, 1, 1e9), ([1e9, 1, 1, 1], 1, 0), (1e-12, 1e-12, 0)]
)
def test_units_do_not_matter(x_scale, y_scale, y_shift):
    X, y = curve(300)
    assert late_error(X * x_scale, y * y_scale + y_shift) / y_scale**2 == pytest.approx(late_error(X, y), rel=0.03)
    assert late_error(X, y) < 0.055


@pytest.mark.slow
def test_constant_columns():
    X, y = curve(400)
    model = SingleIndexRegressor(random_state=0).fit(np.column_stack([X, np.full(400, 7.0)]), y)
    assert model.index_[4] == 0
    plain = SingleIndexRegressor(random_state=0).fit(X, y)
    np.testing.assert_array_equal(model.predict(np.column_stack([X, np.zeros(400)])), plain.predict(X))
    X[:100, 3] = 5.0
    assert late_error(X, y) < 0.06


def test_one_row_one_feature_and_a_constant_target():
    assert SingleIndexRegressor().fit([[1.0]], [3.0]).predict([[5.0]]).tolist() == [3.0]
    assert SingleIndexRegressor().fit(curve(30)[0], np.full(30, 2.5)).predict(curve(2, 1)[0]).tolist() == [2.5, 2.5]
    assert np.mean([late_error(*curve(300, seed, np.ones(1))) for seed in range(5)]) < 0.06
    assert SingleIndexClassifier().fit([[1.0]], ["a"]).predict([[0.0]]).tolist() == ["a"]


@pytest.mark.slow
def test_the_index_and_its_uncertainty_are_honest():
    scores = []
    for seed in range(8):
        theta, tasks = ewa.simulate(12, 60, 4, rng=seed)
        X, y = map(np.concatenate, zip(*tasks, strict=True))
        model = SingleIndexRegressor(structure="single", random_state=0).fit(X, y, tasks=np.arange(720) // 60)
        truth = theta * X.std(axis=0) / np.abs(theta * X.std(axis=0)).sum()
        scores += list((model.index_ - truth * np.sign(truth @ model.index_)) / model.index_std_)
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.5
    assert model.structure_weights_ == {"single": 1.0}
    draws = model.index_posterior().sample(rng=0)
    assert draws.diagnose().converged
    assert np.all(np.abs(draws.values.mean(axis=(0, 1)) - model.index_) < model.index_std_)


@pytest.mark.slow
@pytest.mark.parametrize(("shops", "days"), [(300, 12), (2000, 1)])
def test_interleaved_and_tiny_tasks(shops, days):
    X, y = curve(shops * days)
    tasks, levels = np.tile(np.arange(shops), days), np.random.default_rng(1).normal(0, 0.5, shops)
    model = SingleIndexRegressor(random_state=0).fit(X, y + levels[tasks], tasks=tasks)
    X, y = curve(shops, seed=2)
    assert np.mean((model.predict(X, tasks=np.arange(shops)) - y - levels) ** 2) < (0.055 if days > 1 else 0.3)
    assert np.mean((model.predict(X, tasks="never seen") - y) ** 2) < 0.055


def test_the_weight_goes_to_the_structure_that_fits():
    X, y = curve(1500)
    weights = SingleIndexRegressor(random_state=0).fit(X, y + np.abs(X[:, 3])).structure_weights_
    assert weights["multi"] + weights["multi_noise"] > 0.7


@pytest.mark.slow
def test_forgetting_recovers_from_a_change_of_index_and_caps_the_memory():
    (X, y), (X2, y2) = curve(2000), curve(800, 1, THETA[::-1])
    forgetful, plain = (SingleIndexRegressor(half_life=h, random_state=0) for h in (100, None))
    for model in (forgetful, plain):
        model.partial_fit(np.vstack([X, X2]), np.append(y, y2))
    assert np.abs(forgetful.index_ - THETA[::-1]).max() < 0.08 and np.abs(plain.index_ - THETA[::-1]).max() > 0.25
    assert sum(forgetful.describe().task_rows.values()) <= 900


@pytest.mark.slow
@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_hold_their_level_under_heavy_tails(level):
    (X, y), noise = curve(6000), np.random.default_rng(1).standard_t(2.5, 6000)
    y += 0.3 * noise
    lower, upper = (
        SingleIndexRegressor(random_state=0).fit(X[:3000], y[:3000]).predict_interval(X[3000:], level=level).T
    )
    assert np.mean((lower <= y[3000:]) & (y[3000:] <= upper)) == pytest.approx(level, abs=0.05)


@pytest.mark.parametrize("labels", [("no", "yes"), (-1, 1), (False, True), (7.0, 3.0)])
def test_probabilities_for_any_two_labels(labels):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    chance = expit(X @ [2.0, -1.0, 0.0])
    model = SingleIndexClassifier(random_state=0).fit(X, np.array(labels)[(rng.random(1000) < chance).astype(int)])
    assert np.abs(model.predict_proba(X)[:, model.classes_.tolist().index(labels[1])] - chance).mean() < 0.04


@pytest.mark.slow
@pytest.mark.parametrize("learn", ["fit", "partial_fit"])
def test_a_sparse_index_among_many_features(learn):
    misses = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-1, 1, (1100, 50))
        z = (X[:, 0] + X[:, 1]) / 2
        y = 2 * z**2 + z + 0.2 * rng.normal(size=1100)
        model = getattr(SingleIndexRegressor(random_state=seed), learn)(X[:100], y[:100])
        error = np.mean((model.predict(X[100:]) - y[100:]) ** 2)
        misses += not (error < 0.06 and model.inclusion_[:2].min() > 0.9 and model.inclusion_[2:].mean() < 0.05)
    assert misses <= 1


BEST_PEERS = {
    "cigar": 0.0385,
    "docvis": 0.8732,
    "egsingle": 0.2449,
    "txhousing": 0.0151,
    "verbagg": 0.5177,
    "bike_hourly": 0.0737,
    "parkinsons": 0.0238,
    "beijing_ozone": 0.2219,
    "school_ilea": 0.6386,
    "landmine": 0.1987,
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:a y far")
@pytest.mark.parametrize("name", BEST_PEERS)
def test_public_tables_are_within_two_percent_of_the_best_peer(public_data, name):
    table = pd.read_csv(public_data / "tables" / f"{name}.csv")
    binary = table.y.nunique() == 2
    model = (SingleIndexClassifier if binary else SingleIndexRegressor)(random_state=0)
    result = model.learn_rows(table.iloc[:, 2:], table.y, tasks=table.task)
    errors = result.predictions - table.y
    losses = -np.log(1 - errors.abs()) if binary else errors**2 / table.y.var(ddof=0)
    assert losses[len(losses) // 20 :].mean() <= 1.02 * BEST_PEERS[name]
    if not binary:
        covered = table.y.between(*result.intervals.T).groupby(table.task)
        assert covered.mean()[covered.size() >= 200].between(0.8, 0.97).all()


@pytest.mark.filterwarnings("ignore:a y far")
def test_a_new_level_is_learned_quickly_after_two_tasks_that_shared_one():
    rng, model = np.random.default_rng(0), SingleIndexRegressor()
    for task in "first", "second":
        model.learn_task(rng.normal(size=(500, 1)), rng.normal(size=500), task=task)
    third = model.learn_task(rng.normal(size=(10, 1)), rng.normal(10, size=10), task="third")
    assert third.predictions[5:].mean() > 5


def test_a_column_that_turns_out_to_be_a_twin_leaves_the_index_to_the_other():
    X, y = curve(900)
    twin = X[:, 0] + np.where(np.arange(900) < 2, 0.05, 0.0)  # apart only while the rows are few
    model = SingleIndexRegressor(structure="single", random_state=0).partial_fit(np.column_stack([X, twin]), y)
    assert model._state.model.structures["single"].directions[0, -1] == 0
    assert model.index_[:-1] == pytest.approx(clone(model).partial_fit(X, y).index_, abs=0.02)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:a y far from its forecast")
@pytest.mark.parametrize("name", ["beijing_ozone", "bike_hourly"])
def test_the_index_is_the_mean_of_its_posterior_where_one_index_fits_badly(name, public_data):
    table = pd.read_csv(public_data / "tables" / f"{name}.csv")
    X = table.iloc[:, 2:]
    model = SingleIndexRegressor(random_state=0).partial_fit(X, table.y, tasks=table.task)
    posterior = model.index_posterior()
    cloud = posterior.sample_smc(256, rng=0)
    index = pd.Series(model.index_, X.columns)[list(posterior.names)]
    assert np.all(np.abs(cloud.mean() - index) < cloud.std())


@pytest.mark.slow
def test_a_sparse_curved_index_is_found_from_forty_rows():
    errors = []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-1, 1, (440, 50))
        index = X[:, :2].mean(axis=1)
        y = 2 * index**2 + index + 0.2 * rng.normal(size=440)
        errors.append(
            np.mean((SingleIndexRegressor(random_state=seed).fit(X[:40], y[:40]).predict(X[40:]) - y[40:]) ** 2)
        )
    assert np.median(errors) < 0.06  # the noise alone gives 0.04, and y's mean 0.35
