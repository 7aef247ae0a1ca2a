"""Within-task learners, past tasks and pi_t as a saved model holds them. docs/saved-models.md has the keys."""

from typing import Any

import numpy as np

from ewa.paper.ball import BallEWA
from ewa.paper.belief import Belief
from ewa.paper.dictionaries import Chebyshev, Fourier, OwnDictionary
from ewa.paper.gaussian import GaussianEWA
from ewa.paper.gradient import OnlineGradient
from ewa.paper.own import OwnLearner, as_learner
from ewa.paper.representations import FeatureMap, Indices, Representation, as_representation
from ewa.paper.task_loss import TaskLoss
from ewa.paper.within_task import TASK, Tasks
from ewa.storage.particles import checked_particles, checked_pilots
from samplers import Loss
from samplers.storage.archive import State
from samplers.storage.arrays import Sizes
from samplers.storage.errors import ModelFileError
from samplers.storage.own_parts import OwnParts
from samplers.toolkit import MAX_PARTICLES, Energy, Population, Term, Tracker, as_count

_LEARNERS: dict[str, Any] = {"BallEWA": BallEWA, "GaussianEWA": GaussianEWA, "OnlineGradient": OnlineGradient}
_DICTIONARIES: dict[str, Any] = {"Chebyshev": Chebyshev, "Fourier": Fourier}
_TASK_COLUMNS = ("rows", "seed", "weight", "shift", "squares")


def _kind(part: Any, kinds: dict[str, Any]) -> str:
    """A subclass is saved as the built-in class that it derives from."""
    return next(name for name, kind in kinds.items() if isinstance(part, kind))


def learner_state(learner: Any, parts: OwnParts) -> State:
    if isinstance(learner, OwnLearner):
        return parts.refer("within_task", learner.source)
    state = {"kind": _kind(learner, _LEARNERS), "settings": {name: getattr(learner, name) for name in learner.settings}}
    if isinstance(learner.dictionary, OwnDictionary):
        state["dictionary"] = parts.refer("dictionary", learner.dictionary.source)
    else:
        state["dictionary"] = {"kind": _kind(learner.dictionary, _DICTIONARIES), "size": learner.dictionary.size}
    if learner.loss.function is not None:
        state["loss"] = parts.refer("loss", learner.loss.function)
    else:
        state["loss"] = {"name": learner.loss.name, "parameter": learner.loss.parameter}
    return state


def learner_from(state: State, parts: OwnParts) -> Any:
    if "own" in state:
        return parts.find(state)
    saved = state["dictionary"]
    dictionary = parts.find(saved) if "own" in saved else _DICTIONARIES[saved["kind"]](saved["size"])
    saved = state["loss"]
    loss = parts.find(saved) if "own" in saved else Loss(saved["name"], saved["parameter"])
    return _LEARNERS[state["kind"]](dictionary, loss=loss, **state["settings"])


def _task_loss_state(loss: TaskLoss, parts: OwnParts) -> State:
    X, y, table = loss.tasks
    columns = {name: table[name] for name in _TASK_COLUMNS}
    return {"within_task": learner_state(loss.given, parts), "X": X, "y": y, "tasks": columns}


def _tasks_from(state: State, columns: int | None) -> Tasks:
    sizes = Sizes()
    dtype = np.float32 if state["X"].dtype == np.float32 else np.float64
    X = sizes.checked(state["X"], dtype, "rows", columns or "columns")
    y = sizes.checked(state["y"], dtype, "rows")
    table = np.zeros(len(state["tasks"]["rows"]), TASK)
    for name in _TASK_COLUMNS:
        table[name] = sizes.checked(state["tasks"][name], TASK[name], len(table))
    if table["rows"].min() < 1 or table["rows"].max() > len(y) or table["rows"].sum() != len(y):
        raise ValueError("the tasks' row counts do not match the rows")
    return Tasks(X, y, table)


def belief_state(belief: Belief, parts: OwnParts) -> State:
    (pi, pilots, freshness), representation = belief.tracker, belief.representation
    is_own = isinstance(representation, FeatureMap)
    return {
        "prior": parts.prior_state(pi.prior),
        "representation": parts.refer("representation", representation)
        if is_own
        else {"indices": representation.count},
        "seed": belief.seed,
        "rounding": belief.rounding,
        "tasks_seen": pi.rounds,
        "cloud_size": belief.particles,
        "particles": pi.state(),
        "pilots": pilots and pilots._asdict(),
        "freshness": freshness,
        "past": [
            _task_loss_state(term.loss, parts) | {"rate": term.rate, "faded": term.faded} for term in pi.energy.terms
        ],
    }


def belief_from(state: State, parts: OwnParts, client: Any) -> tuple[Representation | None, Belief]:
    """And the representation as the user gave it."""
    prior = parts.prior_from(state["prior"])
    saved, seed, settings = state["representation"], int(state["seed"]), state["settings"]
    given = parts.find(saved) if "own" in saved else None if saved["indices"] == 1 else Indices(saved["indices"])
    representation, particles = as_representation(given), checked_particles(state["particles"], prior)
    terms = []
    for run in state["past"]:
        tasks = _tasks_from(run, representation.columns(prior))
        if representation.columns(prior) is None:
            representation = representation.for_rows(prior, particles["points"][0], tasks.X[:1].astype(np.float64))
        learner = as_learner(learner_from(run["within_task"], parts))
        loss = TaskLoss.of(learner, representation, settings["task_loss"] == "mix", seed, tasks, client)
        terms.append(Term(loss, float(run["rate"]), loss.symmetric and prior.symmetric, float(run["faded"])))
    if settings["discount"] == 1 and sum(len(term.loss.tasks.table) for term in terms) != state["tasks_seen"]:
        raise ValueError("some of the tasks are missing")
    energy = Energy(*terms)
    if particles["energy"] is None:
        particles = particles | {"energy": energy.evaluate_many(particles["points"])}
    pi = Population.from_state(prior, energy, particles, state["tasks_seen"])
    if "own" in saved and terms:
        _check_feature_map(pi)
    tracker = Tracker(pi, checked_pilots(state["pilots"], prior.dim), float(state["freshness"]))
    size = as_count("the cloud's size", state["cloud_size"], 2, MAX_PARTICLES)
    return given, Belief(tracker, representation, size, seed, state["rounding"])


def _check_feature_map(pi: Population) -> None:
    try:
        pi.check_unchanged("load")
    except ValueError:
        raise ModelFileError(
            "the representation that was given to load is not the one that this model has learned"
        ) from None
