"""Copies of a module, and of its outputs, where `copy.deepcopy` alone fails or is wrong."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Callable, MutableMapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class _CopyingValues(TorchFunctionMode):
    """`deepcopy` refuses a computed tensor, such as the weight under `weight_norm` or pruning, and some sparse ones."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is Tensor.__deepcopy__ and (not args[0].is_leaf or args[0].layout != torch.strided):
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))


def deep_copy(value: Any) -> Any:
    with torch.no_grad(), _CopyingValues():  # with gradients on, TorchScript's copies stay attached to the originals
        return copy.deepcopy(value)


def copied_module(module: nn.Module) -> nn.Module:
    """The same parameters are trainable, and those that are tied by sharing their memory are tied in the copy too."""
    twin = deep_copy(module)
    originals = dict(module.named_parameters(remove_duplicate=False))
    uses = Counter(parameter.data_ptr() for parameter in originals.values())
    storages: dict[Any, Any] = {}
    for name, parameter in twin.named_parameters(remove_duplicate=False):
        original = originals[name]
        parameter.requires_grad_(original.requires_grad)
        if uses[original.data_ptr()] > 1 and 0 not in original.stride():  # an expanded tensor cannot be written to
            parameter.data = copy.deepcopy(original.data, storages)
    return twin


def map_tensors(function: Callable[[Tensor], Any], outputs: Any) -> Any:
    """The same tuples, lists, dicts and dataclasses, with `function` of each tensor. Anything else is copied."""
    if isinstance(outputs, Tensor):
        return function(outputs)
    if isinstance(outputs, tuple | list):
        return getattr(outputs, "_make", type(outputs))([map_tensors(function, item) for item in outputs])
    if isinstance(outputs, MutableMapping):
        mapped = copy.copy(outputs)
        for key, item in outputs.items():
            mapped[key] = map_tensors(function, item)
        return mapped
    if dataclasses.is_dataclass(outputs):
        record = copy.copy(outputs)
        for field in dataclasses.fields(outputs):  # `object.__setattr__`, since it may be frozen
            object.__setattr__(record, field.name, map_tensors(function, getattr(outputs, field.name)))
        return record
    return deep_copy(outputs)
