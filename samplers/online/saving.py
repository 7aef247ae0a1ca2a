"""An `OnlineEWA` as a saved model holds it. docs/saved-models.md has the keys."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from samplers.checks import MAX_PARTICLES, as_count, as_discount, as_threads
from samplers.losses.pointwise import Loss, as_loss
from samplers.losses.rows import RowLoss
from samplers.online.engine import Engine, Settings, empty_learners
from samplers.online.state import MOST_STAGES, NUMBERS
from samplers.priors.base import prior_from_state, prior_state
from samplers.priors.custom import CustomPrior
from samplers.smc.change import Effort
from samplers.storage.archive import State, read_model, write_model
from samplers.storage.arrays import Sizes
from samplers.storage.own_parts import OwnParts

_SAVED_NUMBERS = [name for name in NUMBERS.names or () if name not in ("table", "capacity")]

Parts = tuple[Engine, np.ndarray, Any, int | None]  # the engine, its streams for draws, the rate and the size


def save(path: str | Path, engine: Engine, draw_streams: np.ndarray, rate: Any, size: int | None) -> None:
    parts, (prior, rows, particles, discount, *_) = OwnParts(), engine.settings
    loss: Loss = rows.loss  # type: ignore[attr-defined]
    (numbers, *arrays), tables, general_moves = engine.contents()
    state = {
        "prior": parts.refer("prior", prior) if isinstance(prior, CustomPrior) else prior_state(prior),
        "loss": parts.refer("loss", loss.function)
        if loss.function
        else {"name": loss.name, "parameter": loss.parameter},
        "rate": parts.refer("rate", rate) if callable(rate) else rate,
        "settings": {"particles": particles, "discount": discount, "size": size},
        "numbers": {name: numbers[name] for name in _SAVED_NUMBERS},
        "arrays": dict(zip(engine.learners._fields[1:], arrays, strict=True)),
        "rows": np.concatenate(tables),
        "general_moves": list(map(list, general_moves)),
        "draw_generators": draw_streams,
    }
    write_model(path, "OnlineEWA", state)


def load(path: str | Path, **given: Any) -> Parts:
    stored, (engine, *others) = read_model(path, {"OnlineEWA": partial(_from_state, given=given)})
    for name in stored:
        if given[name] is not None:
            raise ValueError(f"{path} holds its own {name}, which load cannot change: leave {name}= out")
    if given["loss"] is not None:
        try:
            engine.tracker(0).population.check_unchanged("load")
        except ValueError:
            raise ValueError(f"the loss that was given to load is not the one that {path} was learned with") from None
    return engine, *others


def _from_state(state: State, given: dict[str, Any]) -> tuple[list[str], Parts]:
    """Also names the parts that it holds itself. Kernels check no bounds, so every array is checked here."""
    parts = OwnParts(**given)
    prior = parts.find(state["prior"]) if "own" in state["prior"] else prior_from_state(state["prior"])
    saved, rate, options = state["loss"], state["rate"], state["settings"]
    loss = as_loss(parts.find(saved)) if "own" in saved else Loss(saved["name"], saved["parameter"])
    particles = as_count("particles", options["particles"], 2, MAX_PARTICLES)
    settings = Settings(
        prior, RowLoss.empty(loss, prior), particles, as_discount(options["discount"]), Effort(as_threads(None))
    )
    sizes, count = Sizes(), as_count("size", options["size"] or 1)
    if state["arrays"]["points"].size < count * particles * prior.dim:
        raise ValueError("some of the particles are missing")
    learners = empty_learners(settings, count)
    for name, array in zip(learners._fields[1:], learners[1:], strict=True):
        array[:] = sizes.checked(state["arrays"][name], array.dtype, *array.shape)
    for name in _SAVED_NUMBERS:
        learners.numbers[name] = sizes.checked(state["numbers"][name], NUMBERS[name], count)
    lengths = learners.numbers["rows"]
    rows = sizes.floats(state["rows"], int(lengths.sum()), prior.dim + 2)
    if not 0 <= lengths.min() <= lengths.max() <= len(rows) or learners.numbers["stages"].max() > MOST_STAGES:
        raise ValueError("the counts of rows or of stages are impossible")
    if learners.weights.min() < 0 or not np.allclose(learners.weights.sum(axis=1), 1.0, atol=1e-3):
        raise ValueError("the particles' weights do not sum to 1")
    draw_streams = sizes.checked(state["draw_generators"], np.uint64, *learners.stream.shape)
    general_moves = [
        (str(name), str(reason)) for _, (name, reason) in zip(lengths, state["general_moves"], strict=True)
    ]
    engine = Engine(settings, learners, np.split(rows, lengths.cumsum()[:-1]), general_moves)
    stored = [name for name in given if not (isinstance(state[name], dict) and "own" in state[name])]
    return stored, (engine, draw_streams, rate if "rate" in stored else parts.find(rate), options["size"])
