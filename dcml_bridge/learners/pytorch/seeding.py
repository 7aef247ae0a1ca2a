"""Random numbers for a module that samples, which leave PyTorch's global generators as they were."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded(seed: int, device: torch.device, own: list[torch.Generator]) -> Iterator[Callable[[], bool]]:
    """Seed the generators of the CPU, of the module's device and of the module itself.

    The function that is yielded says whether any of them has drawn since.
    """
    accelerators = [] if device.type == "cpu" else [device]
    backend = torch.get_device_module(device)
    generators = [torch.default_generator, *own]

    def states() -> list[torch.Tensor]:
        return [one.get_state() for one in generators] + [backend.get_rng_state(one) for one in accelerators]

    # `torch.manual_seed` would seed every other device as well, and those are not forked.
    with torch.random.fork_rng(accelerators, device_type=device.type):
        for number, generator in enumerate(generators):
            generator.manual_seed(seed + number)
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed + len(generators)).get_state()
            backend.set_rng_state(state, accelerator)
        first_states = states()
        yield lambda: not all(map(torch.equal, first_states, states()))
