"""scikit-learn's conventions, and the properties of an online learner."""

import copy
import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from ewa import SingleIndexClassifier, SingleIndexRegressor, load

both = pytest.mark.parametrize("kind", [SingleIndexRegressor, SingleIndexClassifier])


def table(kind=SingleIndexRegressor, rows=150):
    rng = np.random.default_rng(0)
    X, tasks = rng.normal(size=(rows, 3)).astype(np.float32).astype(float), rng.integers(3, size=rows)
    y = 3 * tasks + np.tanh(X @ [1, -0.5, 0]) + 0.2 * rng.normal(size=rows)
    return X, y if kind is SingleIndexRegressor else np.where(y - 3 * tasks > 0, "up", "down"), tasks


def answers(model, X, tasks):
    return getattr(model, "predict_proba", model.predict)(X, tasks=tasks)


ORDER_MATTERS = {"check_sample_weight_equivalence_on_dense_data": "it shuffles the rows, which are learned in order"}


@parametrize_with_checks(
    [SingleIndexRegressor(particles=32), SingleIndexClassifier(particles=32)],
    expected_failed_checks=lambda _: ORDER_MATTERS,
)
def test_scikit_learn(estimator, check):
    check(estimator)


def test_tasks_are_routed_through_pipelines_and_cross_validation():
    X, y, tasks = table()
    pipeline = make_pipeline(StandardScaler(), SingleIndexRegressor(random_state=0))
    with sklearn.config_context(enable_metadata_routing=True):
        assert cross_val_score(pipeline, X, y, cv=KFold(2), params={"tasks": tasks}).min() > 0.95
        assert np.abs(pipeline.fit(X, y, tasks=tasks).predict(X, tasks=tasks) - y).mean() < 0.3


@both
@pytest.mark.parametrize("half_life", [None, 10.0])
def test_the_cutting_of_rows_and_predicting_change_nothing(kind, half_life):
    X, y, tasks = table(kind)
    whole, by_row, by_piece = (kind(random_state=0, half_life=half_life, n_jobs=n) for n in (1, 1, 2))
    whole.partial_fit(X, y, tasks=tasks)
    for x, target, task in zip(X, y, tasks, strict=True):
        by_row.predict_one(x, task=task)
        by_row.predict_one(x, task="never seen")
        by_row.learn_one(x, target, task=task)
    for rows in np.split(np.arange(len(y)), np.flatnonzero(np.diff(tasks)) + 1):
        by_piece.learn_task(X[rows], y[rows], task=tasks[rows[0]])
        by_piece.summary()
    for twin in (by_row, by_piece, pickle.loads(pickle.dumps(whole))):
        np.testing.assert_array_equal(answers(twin, X, tasks), answers(whole, X, tasks))
        np.testing.assert_array_equal(twin.index_, whole.index_)


@both
@pytest.mark.parametrize("row", [0, 1, 17, 90])
def test_no_prediction_depends_on_its_own_or_a_later_y(kind, row):
    X, y, _ = table(kind)
    other = np.concatenate(
        [y[:row], y[row:] * -1e3 if kind is SingleIndexRegressor else np.where(y[row:] == "up", "down", "up")]
    )
    first, second = (kind(random_state=0).learn_task(X, targets).predictions for targets in (y, other))
    np.testing.assert_array_equal(first[: row + 1], second[: row + 1])
    assert (first[row + 1 :] != second[row + 1 :]).any()


def test_the_layout_of_the_input_does_not_matter():
    X, y, _ = table(rows=60)
    X = np.round(10 * X)
    frozen, expected = X.copy(), SingleIndexRegressor(random_state=0).fit(X, y).predict(X)
    frozen.flags.writeable = False
    for form in (frozen, np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2], X.astype(np.float32), X.astype(int)):
        np.testing.assert_array_equal(SingleIndexRegressor(random_state=0).fit(form, y).predict(form), expected)
        np.testing.assert_array_equal(form, X)


def test_columns_are_matched_by_name():
    X, y, _ = table(rows=60)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = SingleIndexRegressor(random_state=0).fit(frame, y)
    np.testing.assert_array_equal(model.predict(frame[["c", "a", "b"]]), model.predict(frame))
    assert model.predict_one({"c": X[0, 2], "b": X[0, 1], "a": X[0, 0]}) == model.predict(frame)[0]
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame.rename(columns={"a": "z"}))


@both
def test_a_bad_row_is_named_and_nothing_is_learned(kind):
    X, y, tasks = table(kind)
    model = kind(random_state=0).fit(X, y, tasks=tasks)
    before, bad = pickle.dumps(model), X.copy()
    bad[149, 1] = np.nan
    for learn in (model.partial_fit, model.fit):
        with pytest.raises(ValueError, match="NaN in row 149, column 1"):
            learn(bad, y, tasks=tasks)
        with pytest.raises(ValueError, match="label is missing"):
            learn(X, y, tasks=np.append(tasks[1:], np.nan))
        with pytest.raises(ValueError, match="numbers"):
            learn(X, np.array([*y[2:], "sideways", 0.5], object))
    assert pickle.dumps(model) == before


def test_seeds_follow_scikit_learn():
    X, y, _ = table(rows=40)

    def index(seed, global_seed):
        np.random.seed(global_seed)
        return SingleIndexRegressor(random_state=seed).fit(X, y).index_.tobytes()

    assert index(0, 1) == index(0, 2) != index(1, 2)
    assert index(None, 1) == index(None, 1) != index(None, 2)
    index(0, 5)
    assert np.random.random() == np.random.RandomState(5).random()


def test_feature_names_out_checks_its_argument():
    X, y, _ = table(rows=20)
    named = SingleIndexRegressor().fit(pd.DataFrame(X, columns=["a", "b", "c"]), y)
    assert named.get_feature_names_out(["a", "b", "c"]).tolist() == ["index"]
    with pytest.raises(ValueError, match="not equal to feature_names_in_"):
        named.get_feature_names_out(["c", "b", "a"])
    with pytest.raises(ValueError, match="should have length"):
        SingleIndexRegressor().fit(X, y).get_feature_names_out(["a"])


@both
def test_a_call_copies_no_history_and_keeps_the_client(kind):
    X, y, tasks = table(kind, rows=4001)
    model = kind(structure="single", particles=16, random_state=0).fit(X[:3990], y[:3990], tasks=tasks[:3990])
    model.client = client = object()  # between refreshes nothing asks it
    model.partial_fit(X[3990:4000], y[3990:4000], tasks=tasks[3990:4000])
    tracemalloc.start()
    model.partial_fit(X[4000:], y[4000:], tasks=tasks[4000:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2 and model.client is client and model.n_samples_seen_ == 4001


@both
def test_a_copy_learns_apart_from_its_original(kind):
    X, y, tasks = table(kind)
    model = kind(random_state=0).partial_fit(X[:100], y[:100], tasks=tasks[:100])
    before = answers(model, X, tasks)
    copy.copy(model).partial_fit(X[100:], y[100:], tasks=tasks[100:])
    np.testing.assert_array_equal(answers(model, X, tasks), before)


@both
def test_learn_rows_predicts_a_row_without_y_and_does_not_learn_it(kind):
    X, y, tasks = table(kind, rows=60)
    there = ~np.isin(np.arange(60), [0, 30, 31])
    found = kind(random_state=0).learn_rows(X, np.where(there, y.astype(object), None), tasks=tasks)
    expected = kind(random_state=0).learn_rows(X[there], y[there], tasks=tasks[there])
    np.testing.assert_array_equal(found.predictions[there], expected.predictions)
    assert np.isfinite(found.predictions).all() and found.loss == expected.loss


@pytest.mark.slow
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forks_and_threads_give_the_serial_result():
    X, y, _ = table()
    models = [SingleIndexRegressor(random_state=seed, n_jobs=2) for seed in (0, 1)]
    serial = [sklearn.clone(model).fit(X, y).index_ for model in models]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        forked = pool.starmap_async(SingleIndexRegressor.fit, [(model, X, y) for model in models]).get(300)
    with ThreadPoolExecutor(2) as pool:
        threaded = list(pool.map(lambda model: model.fit(X, y), models))
    for fitted in (forked, threaded):
        np.testing.assert_array_equal([model.index_ for model in fitted], serial)


def test_limits_are_refused_at_once():
    with pytest.raises(ValueError, match="limit of 2,000"):
        SingleIndexRegressor().fit(np.zeros((1, 2001)), [0.0])
    with pytest.raises(ValueError, match="particles"):
        SingleIndexRegressor(particles=10**9).fit([[0.0]], [0.0])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_metadata_lasts_until_the_model_is_replaced_and_copies_have_their_own(method):
    X, y, _ = table(rows=12)
    model = SingleIndexRegressor(random_state=0)
    model.metadata_ = {"notes": ["mine"]}
    getattr(model, method)(X, y).partial_fit(X, y)
    copy.copy(model).metadata_["notes"].append("the copy's")
    assert model.metadata_ == {"notes": ["mine"]}
    assert model.fit(X, y).metadata_ == {}


@pytest.mark.parametrize("metadata", [{"a": {1, 2}}, {"a": [{1: 2}]}, {"$a": 1}, ["a"]])
def test_metadata_that_cannot_be_saved_is_named(metadata, tmp_path):
    model = SingleIndexRegressor(random_state=0).fit(*table(rows=12)[:2])
    model.metadata_ = metadata
    with pytest.raises(TypeError, match="metadata_"):
        model.save(tmp_path / "m")


@pytest.mark.parametrize("setting", [{"half_life": 1}, {"structure": "single"}])
def test_a_setting_changed_after_learning_waits_for_the_next_fit_also_once_saved(setting, tmp_path):
    X, y, _ = table(rows=12)
    model = SingleIndexRegressor(random_state=0).partial_fit(X, y)
    unchanged = copy.copy(model).partial_fit(X, y)
    refitted = SingleIndexRegressor(random_state=0, **setting).fit(X, y)
    model.set_params(**setting).save(tmp_path / "m")
    for one in (model, load(tmp_path / "m")):
        with pytest.warns(UserWarning, match="takes effect at the next fit") as caught:
            one.partial_fit(X, y)
        assert caught[0].filename == __file__
        np.testing.assert_array_equal(one.predict(X), unchanged.predict(X))
        np.testing.assert_array_equal(one.fit(X, y).predict(X), refitted.predict(X))
