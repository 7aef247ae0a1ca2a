import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import dcml_bridge
from dcml_bridge import BOCPD, DCML, Boundaries, TorchLearner, Window
from samplers.storage.errors import ModelFileError
from tests.dcml_bridge.parts import default, outcome, poster, tasks

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_torch_thread")]


def network(outputs=1, seed=0, inputs=3):
    """With running statistics that are not the initial ones, and in training mode."""
    torch.manual_seed(seed)
    module = nn.Sequential(nn.Linear(inputs, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(), nn.Linear(8, outputs))
    module(torch.randn(20, inputs))
    return module


def flat(module):
    return parameters_to_vector(module.parameters()).detach().double().numpy()


TWINS = {
    "squared": (1, lambda outputs, y: ((outputs[:, 0] - y) ** 2).mean()),
    "absolute": (1, lambda outputs, y: (outputs[:, 0] - y).abs().mean()),
    "logistic": (1, lambda outputs, y: nn.functional.softplus(-y * outputs[:, 0]).mean()),
    "softmax": (3, nn.functional.cross_entropy),
}


@pytest.mark.parametrize("name", TWINS)
def test_small_steps_are_those_of_torchs_own_optimiser(name):
    outputs, function = TWINS[name]
    module = network(outputs).double()
    X, y = tasks(name)[0]
    twin = copy.deepcopy(module).eval()
    optimiser = torch.optim.SGD(twin.parameters(), lr=0.01)
    for _ in range(4):
        optimiser.zero_grad()
        function(twin(torch.tensor(X)), torch.tensor(y)).backward()
        optimiser.step()
    for loss in (name, function):
        weights = TorchLearner(module, loss, steps=4).learn(X, y, flat(module), 0.04)
        np.testing.assert_allclose(weights, flat(twin), atol=1e-12)


def test_no_strength_makes_it_diverge():
    module = network()
    X, y = tasks()[0]
    learner = TorchLearner(module, "squared")
    assert learner.risk(X, y, learner.learn(X, y, flat(module), 1e30)) < learner.risk(X, y, flat(module))


@pytest.mark.parametrize("detector", ["default", None, Boundaries([4, 8]), Window(4), BOCPD()])
def test_every_rule_learns_and_leaves_the_module_and_torchs_generator_alone(detector):
    module = network()
    module[0].bias.requires_grad_(False)
    before, generator = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    learner = TorchLearner(module, "squared")
    meta = default(learner) if detector == "default" else poster(learner, detector=detector)
    steps = [meta.learn_task(X, y) for X, y in tasks()]
    np.testing.assert_array_equal(steps[0].phi, flat(module))
    X, y = tasks()[-1]
    assert np.mean((steps[-1].predict(X) - y) ** 2) < 0.5 * y.var()
    np.testing.assert_allclose(steps[-1].weights[24:32], flat(module)[24:32], rtol=1e-12)  # the frozen bias
    assert module.training and all(parameter.grad is None for parameter in module.parameters())
    assert all(torch.equal(before[name], value) for name, value in module.state_dict().items())
    assert torch.equal(generator, torch.get_rng_state())


def test_a_step_predicts_by_its_own_weights_row_by_row():
    module = network()
    meta = default(TorchLearner(module, "squared"))
    first, *_ = [meta.learn_task(torch.tensor(X, requires_grad=True), torch.tensor(y)) for X, y in tasks(count=6)]
    X = tasks()[7][0]
    vector_to_parameters(torch.tensor(first.weights, dtype=torch.float32), module.parameters())
    expected = module.eval()(torch.tensor(X, dtype=torch.float32)).detach().numpy()[:, 0]
    np.testing.assert_allclose(first.predict(X), expected, atol=1e-6)
    np.testing.assert_allclose(first.predict(torch.tensor(X[:1])), expected[:1], atol=1e-6)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(first)).predict(X), first.predict(X))


def test_a_large_strength_fits_as_well_as_the_best_fixed_step():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3))
    y = X @ [1.0, -2.0, 0.5] + rng.normal(size=40)  # the loss stays far above 0, so Polyak's step is too long
    module = nn.Linear(3, 1, bias=False).double()
    weights = TorchLearner(module, "squared", steps=30).learn(X, y, np.zeros(3), 1e6)
    np.testing.assert_allclose(weights, np.linalg.lstsq(X, y)[0], atol=1e-6)


def test_tokens_and_a_call_without_gradients():
    module = nn.Sequential(nn.Embedding(5, 4, sparse=True), nn.Flatten(), nn.Linear(8, 2))
    X = np.array([[0, 1], [2, 3], [4, 0], [2, 1]])
    with torch.no_grad():
        weights = TorchLearner(module, nn.CrossEntropyLoss()).learn(X, [0, 1, 0, 1], flat(module), 10.0)
    assert TorchLearner(module, "softmax").risk(X, np.array([0, 1, 0, 1]), weights) < 0.1


def turns_nan(outputs, y):
    return (outputs[:, 0] - y).square().mean() + 0 * torch.sqrt(100 - y.max())


X_GOOD, Y_GOOD = tasks()[0]
BAD_TASKS = [
    ("squared", X_GOOD[:, :2], Y_GOOD, "cannot take an X of the shape"),
    ("squared", X_GOOD, Y_GOOD[:5], "y has the shape"),
    ("squared", X_GOOD, np.column_stack([Y_GOOD] * 2), "y has the shape"),
    ("squared", X_GOOD * np.nan, Y_GOOD, "NaN"),
    ("squared", X_GOOD[:0], Y_GOOD[:0], "empty"),
    (turns_nan, X_GOOD, Y_GOOD + 200, "loss is NaN"),
    (turns_nan, X_GOOD, Y_GOOD[:5], "number of rows"),
]


@pytest.mark.parametrize("rule", [default, poster])
@pytest.mark.parametrize(("loss", "X", "y", "cause"), BAD_TASKS)
def test_a_bad_task_changes_nothing(rule, loss, X, y, cause):
    meta, untouched = (rule(TorchLearner(network(), loss, steps=2)) for _ in range(2))
    assert outcome(meta, tasks(count=2)) == outcome(untouched, tasks(count=2))
    with pytest.raises(ValueError, match=cause):
        meta.learn_task(X, y)
    assert outcome(meta, tasks(count=2)) == outcome(untouched, tasks(count=2))


def test_shapes_that_torch_would_let_through_are_refused():
    with pytest.raises(ValueError, match="the loss cannot take y of the shape"):
        default(TorchLearner(network(), nn.MSELoss())).learn_task(X_GOOD, Y_GOOD)
    for power in (1, 2):
        with pytest.raises(ValueError, match="each output with every y"):
            default(TorchLearner(network(), lambda out, y, p=power: (out - y).abs() ** p)).learn_task(X_GOOD, Y_GOOD)
        default(TorchLearner(network(), lambda out, y, p=power: (out[:, 0] - y).abs() ** p)).learn_task(X_GOOD, Y_GOOD)
    with pytest.raises(ValueError, match="3 outputs"):
        default(TorchLearner(network(3), "softmax")).learn_task(X_GOOD, np.arange(10))
    with pytest.raises(ValueError, match="flattened parameters"):
        TorchLearner(network(), "squared").learn(X_GOOD, Y_GOOD, np.zeros(3), 1.0)


@pytest.mark.parametrize("rule", [default, poster])
@pytest.mark.parametrize("loss", ["squared", turns_nan])
def test_a_saved_model_goes_on_with_a_module_of_the_same_layers(rule, loss, tmp_path):
    meta = rule(TorchLearner(network(), loss, steps=3))
    outcome(meta, tasks(count=7))
    meta.save(tmp_path / "m")
    by_learner = dcml_bridge.load(tmp_path / "m", base=TorchLearner(network(seed=1), loss))
    by_module = dcml_bridge.load(tmp_path / "m", base=network(seed=2), loss=turns_nan)
    assert outcome(by_learner, tasks()) == outcome(by_module, tasks()) == outcome(meta, tasks())
    with pytest.raises(ModelFileError, match="pass base="):
        dcml_bridge.load(tmp_path / "m")
    with pytest.raises(ModelFileError, match=r"shape of 0.weight is \(8, 4\)"):
        dcml_bridge.load(tmp_path / "m", base=network(inputs=4), loss=turns_nan)


def test_a_saved_model_goes_on_in_a_new_process(run_python, tmp_path):
    meta = default(TorchLearner(network(), "squared"))
    outcome(meta, tasks(count=5))
    meta.save(tmp_path / "m")
    code = f"""
import dcml_bridge
from tests.dcml_bridge.learners.test_network import network, outcome, tasks
print(sum(outcome(dcml_bridge.load({str(tmp_path / "m")!r}, base=network(seed=5)), tasks(count=3))))
"""
    assert float(run_python("-c", code, OMP_NUM_THREADS=1)) == sum(outcome(meta, tasks(count=3)))


def test_the_core_does_without_torch(run_python):
    code = """
import sys
from dcml_bridge import *
import dcml_bridge.cli, dcml_bridge.experiments.setups, ewa, samplers
DCML(RLMLearner()).learn_task([[1.0], [2.0]], [1.0, 2.0]).predict([[1.0]])
assert "torch" not in sys.modules
sys.modules["torch"] = None
try:
    TorchLearner(None, "squared")
except ImportError as error:
    print(error)
"""
    assert 'pip install ".[torch]"' in run_python("-c", code)


CURVES = {
    "mirrored": (lambda x: np.sin(2.5 * x), lambda x: -np.sin(2.5 * x)),
    "a common level": (lambda x: 3 + np.sin(2.5 * x), lambda x: 3 - np.sin(2.5 * x)),
    "large units": (lambda x: 20 * np.sin(2 * x), lambda x: 20 * np.cos(2 * x)),
}


def curve_errors(curves, memory, count):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
    meta = DCML(TorchLearner(module, "squared"), memory=memory, rng=0)
    rng = np.random.default_rng(0)
    grid = np.linspace(-2, 2, 50)[:, None]
    errors = []
    for side in np.cumsum(rng.random(count) < 0.1) % 2:
        X = rng.uniform(-2, 2, (6, 1))
        step = meta.learn_task(X, curves[side](X) + 0.1 * rng.normal(size=(6, 1)))
        errors.append(np.mean((step.predict(grid) - curves[side](grid)) ** 2))
    return np.mean(errors)


@pytest.mark.parametrize("name", CURVES)
def test_curves_from_two_environments_that_come_back(name):
    assert curve_errors(CURVES[name], 8, 800) < curve_errors(CURVES[name], 0, 200) / 3
