"""Within-task learners, past tasks and pi_t as a saved model holds them."""

from typing import Any

import numpy as np

from ewa.paper.ball import BallEWA
from ewa.paper.dictionaries import Chebyshev, Fourier, OwnDictionary
from ewa.paper.gaussian import GaussianEWA
from ewa.paper.gradient import OnlineGradient
from ewa.paper.index_posterior import IndexPosterior
from ewa.paper.own import OwnLearner, as_learner
from ewa.paper.representations import Indices, Representation, as_representation
from ewa.paper.task_loss import TaskLoss
from ewa.paper.within_task import TASK, Tasks
from samplers import Loss
from samplers.storage.archive import State
from samplers.storage.errors import ModelFileError
from samplers.storage.fields import ANY, COUNT, INTEGER, NUMBER, Array, Columns, OrNone, Record
from samplers.storage.own_parts import OwnParts
from samplers.toolkit import (
    LANES,
    MAX_PARTICLES,
    PARTICLES,
    RECORD_ROWS,
    Energy,
    Pilots,
    Population,
    Term,
    Tracker,
    as_count,
    read_particles,
)

_LEARNERS: dict[str, Any] = {"BallEWA": BallEWA, "GaussianEWA": GaussianEWA, "OnlineGradient": OnlineGradient}
_DICTIONARIES: dict[str, Any] = {"Chebyshev": Chebyshev, "Fourier": Fourier}
_TABLE = Columns(TASK, "tasks", names=("rows", "seed", "weight", "shift", "squares")).saved_as("tasks")
_PILOTS = Record(Pilots, points=Array("pilots", "dim"), record=Array(RECORD_ROWS, "pilots"))
_TRACKER = Record(dict, pilots=OrNone(_PILOTS), staleness=NUMBER)
_POSTERIOR = Record(dict, seed=INTEGER, rounding=ANY, particles=COUNT.saved_as("cloud_size"))
_TERM = Record(dict, rate=NUMBER, faded=NUMBER)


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


def posterior_state(posterior: IndexPosterior, parts: OwnParts) -> State:
    pi = posterior.pi
    representation = posterior.representation
    is_own = not isinstance(representation, Indices)
    return {
        "prior": parts.prior_state(pi.prior),
        "representation": parts.refer("representation", representation)
        if is_own
        else {"indices": representation.count},
        "tasks_seen": pi.rounds,
        "particles": PARTICLES.write(pi.particles),
        "past": [_term_state(term, parts) for term in pi.energy.terms],
        **_POSTERIOR.write(posterior),
        **_TRACKER.write(posterior.tracker),
    }


def posterior_from(state: State, parts: OwnParts, client: Any) -> tuple[Representation | None, IndexPosterior]:
    """And the representation as the user gave it."""
    prior = parts.prior_from(state["prior"])
    given = _representation_from(state["representation"], parts)
    representation = as_representation(given)
    particles = read_particles(state["particles"], prior)
    fields = _POSTERIOR.read(state, {})
    as_count("the cloud's size", fields["particles"], 2, MAX_PARTICLES)
    is_mix = state["settings"]["task_loss"] == "mix"

    terms = []
    for run in state["past"]:
        tasks = _tasks_from(run, representation.columns(prior))
        if representation.columns(prior) is None:
            representation = representation.for_rows(prior, particles.points[0], tasks.X[:1].astype(np.float64))
        learner = as_learner(learner_from(run["within_task"], parts))
        loss = TaskLoss.of(learner, representation, is_mix, fields["seed"], tasks, client)
        terms.append(Term(loss, symmetric=loss.symmetric and prior.symmetric, **_TERM.read(run, {})))
    if state["settings"]["discount"] == 1 and sum(len(term.loss.tasks.table) for term in terms) != state["tasks_seen"]:
        raise ValueError("some of the tasks are missing")

    energy = Energy(*terms)
    if particles.energy is None:
        particles = particles._replace(energy=energy.evaluate_many(particles.points))
    pi = Population(prior, particles, energy, rounds=state["tasks_seen"])
    if "own" in state["representation"] and terms:
        _check_feature_map(pi)
    tracker = Tracker(pi, **_TRACKER.read(state, {"dim": prior.dim}))
    if tracker.pilots is not None and (len(tracker.pilots.points) % LANES or not len(tracker.pilots.points)):
        raise ValueError("some of the pilots are missing")
    return given, IndexPosterior(tracker, representation, **fields)


def _representation_from(saved: State, parts: OwnParts) -> Representation | None:
    if "own" in saved:
        return parts.find(saved)
    return None if saved["indices"] == 1 else Indices(saved["indices"])


def _tasks_field(dtype: Any) -> Record:
    return Record(Tasks, X=Array("rows", "columns", dtype=dtype), y=Array("rows", dtype=dtype), table=_TABLE)


def _term_state(term: Term, parts: OwnParts) -> State:
    """A run of past tasks that share their learner and their rate."""
    tasks = term.loss.tasks
    learner = {"within_task": learner_state(term.loss.given, parts)}
    return learner | _tasks_field(tasks.X.dtype).write(tasks) | _TERM.write(term)


def _tasks_from(state: State, columns: int | None) -> Tasks:
    dtype = np.float32 if state["X"].dtype == np.float32 else np.float64
    tasks = _tasks_field(dtype).read(state, {"columns": columns} if columns else {})
    counts = tasks.table["rows"]
    if counts.min() < 1 or counts.max() > len(tasks.y) or counts.sum() != len(tasks.y):
        raise ValueError("the tasks' row counts do not match the rows")
    return tasks


def _check_feature_map(pi: Population) -> None:
    try:
        pi.check_unchanged("load")
    except ValueError:
        raise ModelFileError(
            "the representation that was given to load is not the one that this model has learned"
        ) from None
