"""`TorchLearner` with the kinds of module that people write."""

import copy
import io
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import dcml_bridge
from dcml_bridge import DCML, TorchLearner
from tests.dcml_bridge.parts import default, outcome, tasks

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("one_torch_thread"),
    pytest.mark.filterwarnings("ignore:.*(is deprecated|in beta state|Sparse invariant)"),
]
X, Y = tasks()[0]


def flat(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()]).numpy()


def layers(change=lambda layer: layer):
    return nn.Sequential(change(nn.Linear(3, 4).double()), nn.Tanh(), nn.Dropout(), nn.Linear(4, 1).double())


class Mixing(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.body, self.head = nn.Linear(3, 4).double(), nn.Linear(4, 1).double()
        self.register_buffer("mix", form(torch.randn(4, 4, dtype=torch.float64).relu()))

    def forward(self, x):
        return self.head((self.mix.to_dense() @ self.body(x).T).T)


class Recurrent(nn.Module):
    def __init__(self, cell=nn.LSTM, change=lambda layer: layer):
        super().__init__()
        self.cell = change(cell(1, 4, num_layers=2, dropout=0.5, batch_first=True).double())
        self.head = nn.Linear(4, 1).double()

    def forward(self, x):
        return self.head(self.cell(x.unsqueeze(2))[0][:, -1])


def tied(tie):
    module = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3), nn.Linear(3, 1)).double()
    module[2].weight = tie(module[0].weight)
    return module


def frozen_bias(layer):
    layer.bias.requires_grad_(False)
    return layer


def reloaded(scripted):
    torch.jit.save(scripted, stream := io.BytesIO())
    stream.seek(0)
    return torch.jit.load(stream)


MODULES = {
    "weight_norm": lambda: layers(nn.utils.weight_norm),
    "parametrized weight_norm": lambda: layers(parametrizations.weight_norm),
    "recurrent weight_norm": lambda: Recurrent(change=lambda cell: nn.utils.weight_norm(cell, "weight_hh_l0")),
    "spectral_norm": lambda: layers(nn.utils.spectral_norm),
    "parametrized spectral_norm": lambda: layers(parametrizations.spectral_norm),
    "pruned": lambda: layers(lambda layer: prune.random_unstructured(layer, "weight", 0.5)),
    "sparse buffer": lambda: Mixing(torch.Tensor.to_sparse),
    "CSR buffer": lambda: Mixing(torch.Tensor.to_sparse_csr),
    "BSR buffer": lambda: Mixing(lambda mix: mix.to_sparse_bsr((2, 2))),
    "expanded buffer": lambda: Mixing(lambda mix: (1 + mix[0]).expand(4, 4)),
    "tied": lambda: tied(lambda weight: weight),
    "tied by memory": lambda: tied(lambda weight: nn.Parameter(weight.T)),
    "scripted": lambda: torch.jit.script(layers(frozen_bias)),
    "scripted and tied": lambda: torch.jit.script(tied(lambda weight: weight)),
    "scripted with a buffer": lambda: torch.jit.script(Mixing(torch.clone)),
    "scripted LSTM": lambda: torch.jit.script(Recurrent()),
    "scripted layer": lambda: layers(torch.jit.script),
    "traced": lambda: torch.jit.trace(Mixing(torch.clone), torch.tensor(X)),
    "traced layers": lambda: torch.jit.trace(layers().eval(), torch.tensor(X)),
    "loaded": lambda: reloaded(torch.jit.script(Mixing(torch.clone))),
    "loaded LSTM": lambda: reloaded(torch.jit.script(Recurrent())),
    "GRU": lambda: Recurrent(nn.GRU),
}


def built(name, seed=0):
    """It has been called once, as a trained module has, so it may hold tensors with a history."""
    torch.manual_seed(seed)
    module = MODULES[name]()
    module(torch.tensor(X))
    return module


@pytest.mark.parametrize("name", MODULES)
def test_it_learns_and_predicts_as_under_torchs_own_optimiser(name):
    module, twin = built(name), built(name).eval()
    first = flat(module)
    optimiser = torch.optim.SGD(twin.parameters(), lr=0.005)
    for _ in range(4):
        optimiser.zero_grad()
        (twin(torch.tensor(X))[:, 0] - torch.tensor(Y)).square().mean().backward()
        optimiser.step()
    learner = copy.deepcopy(TorchLearner(module, "squared", steps=4))
    weights = learner.learn(X, Y, first, 0.02)
    np.testing.assert_allclose(weights, flat(twin), atol=1e-12)
    predictions = learner.predictor(learner.checked_rows(X, Y, None))(X, weights)
    np.testing.assert_allclose(predictions, twin(torch.tensor(X)).detach()[:, 0], atol=1e-12)
    np.testing.assert_array_equal(flat(module), first)


@pytest.mark.parametrize("name", MODULES)
def test_it_goes_on_from_a_file_with_a_module_of_other_values(name, tmp_path):
    meta = default(TorchLearner(built(name), "squared", steps=2))
    outcome(meta, tasks(count=2))
    meta.save(tmp_path / "m")
    bases = (built(name, seed=1), TorchLearner(built(name, seed=2), "squared"), meta.base)
    loaded = [outcome(dcml_bridge.load(tmp_path / "m", base=base), tasks(count=2)) for base in bases]
    assert loaded == [outcome(meta, tasks(count=2))] * 3


def test_a_sparse_buffer_is_saved_as_its_entries(tmp_path):
    module = layers()
    module.register_buffer("graph", torch.sparse_coo_tensor([[0, 5], [7, 9]], [1.0, 2.0], (10**6, 10**6)))
    default(TorchLearner(module, "squared")).save(tmp_path / "m")
    assert (tmp_path / "m").stat().st_size < 10_000
    assert dcml_bridge.load(tmp_path / "m", base=module).learn_task(X, Y).cost > 0


def test_a_scripted_embedding_takes_whole_numbers():
    module = nn.Sequential(nn.Embedding(5, 2), nn.Flatten(), nn.Linear(4, 1))
    steps = [
        default(TorchLearner(one, "squared")).learn_task([[0, 1], [4, 2]], [1.0, -1.0])
        for one in (module, reloaded(torch.jit.script(module)))
    ]
    np.testing.assert_allclose(steps[0].weights, steps[1].weights, atol=1e-6)


class Pair(NamedTuple):
    mean: Any
    extra: Any


@dataclass(frozen=True)
class Record:
    mean: Any
    extra: Any


class Packing(nn.Module):
    def __init__(self, pack):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.pack = layers(), pack

    def forward(self, x):
        return self.pack(self.body(x), (self.body[0].bias, None))  # like a recurrent state, it has no rows


STRUCTURES = {
    tuple: (lambda *parts: parts, lambda outputs: outputs),
    list: (lambda *parts: list(parts), lambda outputs: outputs),
    dict: (lambda mean, extra: {"mean": mean, "extra": extra}, lambda outputs: (outputs["mean"], outputs["extra"])),
    Pair: (Pair, lambda outputs: (outputs.mean, outputs.extra)),
    Record: (Record, lambda outputs: (outputs.mean, outputs.extra)),
}


@pytest.mark.parametrize("kind", STRUCTURES)
def test_a_structure_of_outputs_goes_to_the_loss_and_comes_back_from_predict(kind, tmp_path):
    pack, unpack = STRUCTURES[kind]

    def loss(outputs, y):
        return (unpack(outputs)[0][:, 0] - y) ** 2

    default(TorchLearner(Packing(pack), loss)).save(tmp_path / "m")
    step = dcml_bridge.load(tmp_path / "m", base=Packing(pack), loss=loss).learn_task(X, Y)
    plain = default(TorchLearner(Packing(lambda mean, _: mean), lambda out, y: (out[:, 0] - y) ** 2)).learn_task(X, Y)
    predictions = step.predict(X)
    mean, (bias, nothing) = unpack(predictions)
    assert type(predictions) is kind and type(mean) is type(bias) is np.ndarray and nothing is None
    np.testing.assert_array_equal(mean, plain.predict(X))
    np.testing.assert_array_equal(bias, step.weights[12:16])
    with pytest.raises(ValueError, match=f"squared loss needs one tensor, but the module returns a {kind.__name__}"):
        default(TorchLearner(Packing(pack), "squared")).learn_task(X, Y)
    with pytest.raises(ValueError, match="number of rows"):
        default(TorchLearner(Packing(pack), loss)).learn_task(X, Y[:1])


def test_broadcasting_is_refused_only_for_an_output_that_is_compared_with_y():
    module = Packing(lambda mean, _: (0 * mean[:, 0], mean))
    with pytest.raises(ValueError, match="each output with every y"):
        default(TorchLearner(module, lambda outputs, y: (outputs[1] - y) ** 2)).learn_task(X, Y)
    step = default(TorchLearner(module, lambda out, y: (out[0] - y) ** 2 + out[1].square().mean())).learn_task(X, Y)
    assert step.cost > np.mean(Y**2)


class Noisy(nn.Linear):
    def __init__(self, generator=None):
        torch.manual_seed(0)
        super().__init__(3, 1)
        self.generator = generator

    def forward(self, x):
        return super().forward(x + 0.3 * torch.randn(x.shape, generator=self.generator))


def noisy_loss(outputs, y):
    return (outputs[:, 0] + 0.1 * torch.randn_like(y) - y) ** 2


@pytest.mark.parametrize(("generator", "loss"), [(None, "squared"), (None, noisy_loss), (torch.Generator(), "squared")])
def test_a_module_that_samples_follows_rng_alone(generator, loss, tmp_path):
    def run(meta, global_seed):
        state = torch.manual_seed(global_seed).get_state()
        numbers = outcome(meta, tasks(count=3)) + meta.learn_task(X, Y).predict(X).tolist()
        assert torch.equal(torch.get_rng_state(), state)
        return numbers

    first, second = (DCML(TorchLearner(Noisy(generator), loss), rng=0) for _ in range(2))
    assert run(first, 1) == run(second, 2)
    first.save(tmp_path / "m")
    assert run(dcml_bridge.load(tmp_path / "m", base=Noisy(generator), loss=loss), 3) == run(first, 4)

    learner, rng = TorchLearner(Noisy(generator), loss), np.random.default_rng(0)
    once, later, again, other = (learner.learn(X, Y, np.zeros(4), 1.0, rng=one).tolist() for one in (rng, rng, 0, 1))
    assert once == again and once != later and once != other


def test_a_module_that_does_not_sample_takes_nothing_from_rng():
    module, rng = layers(), np.random.default_rng(0)
    TorchLearner(module, "squared").learn(X, Y, flat(module), 1.0, rng=rng)
    assert rng.random() == np.random.default_rng(0).random()


@pytest.mark.parametrize(("name", "uses_cudnn"), [("GRU", False), ("loaded LSTM", False), ("weight_norm", True)])
def test_cudnn_is_off_only_while_a_recurrent_module_runs(name, uses_cudnn):
    """PyTorch reads this flag in the forward pass, to choose between cuDNN's recurrent layers and its own."""
    seen = set()

    def loss(outputs, y):
        seen.add(torch.backends.cudnn.enabled)
        return (outputs[:, 0] - y) ** 2

    meta = default(TorchLearner(built(name), loss, steps=2))
    meta.learn_task(X, Y)
    with pytest.raises(ValueError, match="number of rows"):
        meta.learn_task(X, Y[:2])
    assert seen == {uses_cudnn} and torch.backends.cudnn.enabled
