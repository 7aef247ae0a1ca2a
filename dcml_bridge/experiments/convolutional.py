"""The network of the poster's experiment, pretrained to tell some of Omniglot's characters apart."""

import numpy as np

import dcml_bridge.learners.pytorch  # noqa: F401  (it names the command that installs PyTorch)

# isort: split
import torch
from torch import nn

from dcml_bridge.experiments.streams import WAYS

# All set by hand, for a network that pretrains in seconds on a CPU.
_CHANNELS = 32
_BLOCKS = 3  # each halves the picture, from 28 pixels to 4
_FEATURES = _CHANNELS * 4 * 4
_EPOCHS = 34
_BATCH = 64
_ADAM_RATE = 2e-3
_LARGEST_SHIFT = 2  # pixels, by which a batch is moved, since a character has only 20 drawings


def pretrained(characters: list[np.ndarray], seed: int) -> nn.Module:
    """With a last layer of zeros for the stream's classes. It is on a GPU if there is one."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    rng = np.random.default_rng(seed)
    pictures = torch.tensor(np.concatenate(characters), dtype=torch.float32, device=device)
    labels = torch.tensor(np.repeat(np.arange(len(characters)), [len(one) for one in characters]), device=device)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**62)))
        body = _body()
        classifier = nn.Sequential(body, nn.Linear(_FEATURES, len(characters))).to(device)
        head = nn.Linear(_FEATURES, WAYS)

    optimiser = torch.optim.Adam(classifier.parameters(), _ADAM_RATE)
    for _ in range(_EPOCHS * len(pictures) // _BATCH):
        batch = rng.integers(len(pictures), size=_BATCH).tolist()
        shift = rng.integers(-_LARGEST_SHIFT, _LARGEST_SHIFT + 1, 2).tolist()
        optimiser.zero_grad()
        nn.functional.cross_entropy(classifier(pictures[batch].roll(shift, (2, 3))), labels[batch]).backward()
        optimiser.step()

    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return nn.Sequential(body, head).to(device)


def _body() -> nn.Sequential:
    layers: list[nn.Module] = []
    for block in range(_BLOCKS):
        convolution = nn.Conv2d(_CHANNELS if block else 1, _CHANNELS, kernel_size=3, stride=2, padding=1)
        layers += [convolution, nn.BatchNorm2d(_CHANNELS), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten())
