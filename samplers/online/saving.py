"""An `OnlineEWA` as a saved model holds it. Each carrier declares its arrays by making them, for a new learner."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from samplers._numba.lanes import LANES
from samplers.checks import MAX_PARTICLES, as_count, as_discount, as_threads
from samplers.losses.pointwise import Loss, as_loss
from samplers.losses.rows import RowLoss
from samplers.online.engine import Engine
from samplers.online.format_3 import read_older
from samplers.online.past import HISTORY, ON_PARTICLES, ON_SITES
from samplers.online.settings import Settings
from samplers.online.sites.state import SITE_COLUMNS
from samplers.smc.change import Effort
from samplers.storage.archive import State, read_model, write_model
from samplers.storage.fields import Array, Columns
from samplers.storage.own_parts import OwnParts

Parts = tuple[Engine, Any, int | None]  # the engine, the rate and the size
_STREAM_SHAPE = 4, LANES


def save(path: str | Path, engine: Engine, rate: Any, size: int | None) -> None:
    parts = OwnParts()
    prior, rows, particles, discount, *_ = engine.settings
    loss: Loss = rows.loss  # type: ignore[attr-defined]
    state = {
        "prior": parts.prior_state(prior),
        "loss": parts.refer("loss", loss.function)
        if loss.function
        else {"name": loss.name, "parameter": loss.parameter},
        "rate": parts.refer("rate", rate) if callable(rate) else rate,
        "settings": {"particles": particles, "discount": discount, "size": size},
    }
    write_model(path, "OnlineEWA", state | engine.contents(np.arange(size or 1)))


def load(path: str | Path, **given: Any) -> Parts:
    state, (engine, rate, size) = read_model(path, {"OnlineEWA": partial(_from_state, given=given)}, read_older)
    for name, part in given.items():
        if part is not None and not _is_own(state[name]):
            raise ValueError(f"{path} holds its own {name}, which load cannot change: leave {name}= out")
    if given["loss"] is not None:
        try:
            engine.population(int(engine.past.ledger["rows"].argmax())).check_unchanged("load")
        except ValueError:
            raise ValueError(f"the loss that was given to load is not the one that {path} was learned with") from None
    for k in range(size or 1) if state.get("wants_sites") else ():
        engine.move_to_sites(k)
    return engine, rate, size


def _is_own(part: Any) -> bool:
    return isinstance(part, dict) and "own" in part


def _from_state(state: State, given: dict[str, Any]) -> tuple[State, Parts]:
    parts = OwnParts(**given)
    prior = parts.prior_from(state["prior"])
    saved = state["loss"]
    rate = state["rate"]
    options = state["settings"]
    loss = as_loss(parts.find(saved)) if _is_own(saved) else Loss(saved["name"], saved["parameter"])
    particles = as_count("particles", options["particles"], 2, MAX_PARTICLES)
    settings = Settings(
        prior, RowLoss.empty(loss, prior), particles, as_discount(options["discount"]), Effort(as_threads(None))
    )
    _check_contents(state, settings, as_count("size", options["size"] or 1))
    return state, (Engine.from_contents(settings, state), parts.find(rate) if _is_own(rate) else rate, options["size"])


def _check_contents(state: State, settings: Settings, count: int) -> None:
    """Kernels check no bounds. So each carrier's arrays must be like those of a new learner with these settings."""
    dim = settings.prior.dim
    history = Columns(HISTORY, count).read(state["history"], {})
    rows = Array(int(history["rows"].sum()), dim + 2).read(state["rows"], {})
    if not 0 <= history["rows"].min() <= history["rows"].max() <= len(rows):
        raise ValueError("the counts of rows are impossible")
    Array(count, *_STREAM_SHAPE, dtype=np.uint64).read(state["draw_generators"], {})
    on_sites = history["carrier"] == ON_SITES
    on_particles = history["carrier"] == ON_PARTICLES
    new = Engine(settings, history["seed"][:1].copy(), state["draw_generators"][:1])
    if not (on_particles | (on_sites & new.tries_sites)).all():
        raise ValueError("a learner has no carrier that suits its law")
    # The sizes come first, since the settings of a damaged file may ask for any amount of memory.
    if on_sites.any():
        Array(int(on_sites.sum()), dim, dim).read(state["sites"]["root"], {})
        columns = 0 if settings.loss.is_squared else SITE_COLUMNS
        Array(int(history["rows"][on_sites].sum()), columns).read(state["sites"]["of_rows"], {})
        _check_like(state["sites"], new.sites.saved(np.arange(1)), int(on_sites.sum()))
    if on_particles.any():
        if state["particles"]["points"].size < on_particles.sum() * settings.particles * dim:
            raise ValueError("some of the particles are missing")
        _check_like(state["particles"], new.particles.saved(np.arange(1)), int(on_particles.sum()))


def _check_like(saved: State, examples: State, count: int) -> None:
    for name, example in examples.items():
        Array(count, *example.shape[1:], dtype=example.dtype).read(saved[name], {})
