"""What the estimators and `EWALL` put in a file."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ewa.aggregation.hedge import Hedges
from ewa.blas import one_blas_thread
from ewa.estimators.classifier import SingleIndexClassifier
from ewa.estimators.regressor import SingleIndexRegressor
from ewa.growing import Growing
from ewa.lifelong.ewall import EWALL
from ewa.lifelong.task_loss import TaskLoss
from ewa.links.ball import BallEWA
from ewa.links.base import TASK, OwnLearner, as_learner
from ewa.links.dictionaries import Chebyshev, Fourier, OwnDictionary
from ewa.links.recursive import GaussianEWA, OnlineGradient
from ewa.model.design import Design
from ewa.model.engine import Engine
from ewa.model.history import History
from ewa.model.index_loss import IndexLoss
from ewa.model.sampled import SampledIndex
from ewa.model.scaling import Scaling
from ewa.model.structure import Structure
from ewa.model.variances import Variances
from ewa.storage.archive import OwnParts, read_model, write_model
from samplers import Loss
from samplers.toolkit import prior_from_state, prior_state, restore_smc, smc_losses, smc_state

_RECORDS = (Design, Engine, Hedges, History, IndexLoss, SampledIndex, Scaling, Structure, Variances)
_ATTRIBUTES = ("_engine", "_labels", "_run", "classes_", "feature_names_in_", "n_features_in_")
_LEARNERS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "BallEWA": (BallEWA, ("radius", "zeta", "particles")),
    "GaussianEWA": (GaussianEWA, ("scale", "zeta")),
    "OnlineGradient": (OnlineGradient, ("radius", "step")),
}


def save(model: Any, path: str | Path) -> None:
    if isinstance(model, EWALL):
        write_model(path, "EWALL", _ewall_state(model))
        return
    settings = {name: getattr(model, name) for name in ("structure", "half_life", "particles", "n_jobs")}
    settings["random_state"] = model.random_state if isinstance(model.random_state, int | np.integer) else None
    state = {"settings": settings, "learned": {name: vars(model)[name] for name in _ATTRIBUTES if name in vars(model)}}
    write_model(path, "SingleIndexClassifier" if model._binary else "SingleIndexRegressor", state, _RECORDS)


def load(
    path: str | Path, *, loss: Any = None, dictionary: Any = None, within_task: Any = None, client: Any = None
) -> Any:
    """Open a saved estimator or `EWALL`. It goes on with the same bits as if it had never been saved.

    Your own `loss`, `dictionary` or `within_task` learner is not stored: give it again. Nor is a Dask `client`.
    """
    parts = OwnParts(loss=loss, dictionary=dictionary, within_task=within_task)
    builders: dict[str, Any] = {
        "EWALL": partial(_build_ewall, parts, client),
        "SingleIndexClassifier": partial(_build_estimator, SingleIndexClassifier, client),
        "SingleIndexRegressor": partial(_build_estimator, SingleIndexRegressor, client),
    }
    return read_model(path, builders, _RECORDS)


def _build_estimator(kind: Any, client: Any, state: dict[str, Any]) -> Any:
    model = kind(**state["settings"], client=client)
    vars(model).update({name: state["learned"][name] for name in _ATTRIBUTES if name in state["learned"]})
    with one_blas_thread():
        for structure in model._engine.structures.values():
            structure.rebuild_states(model._engine.history)
    return model


def _ewall_state(model: EWALL) -> dict[str, Any]:
    parts = OwnParts()
    return {
        "prior": prior_state(model.prior),
        "within_task": _learner_state(as_learner(model.within_task), parts),
        "settings": {"eta": model.eta, "task_loss": model.task_loss, "predict": model.predict},
        "counts": [model._seed, model._rounding, model.tasks_seen],
        "smc": smc_state(model._smc),
        "tasks": [[_learner_state(loss.learner, parts), *loss.tasks] for loss in smc_losses(model._smc)],
    }


def _build_ewall(parts: OwnParts, client: Any, state: dict[str, Any]) -> EWALL:
    learner = _build_learner(state["within_task"], parts)
    model = EWALL(prior_from_state(state["prior"]), learner, **state["settings"], rng=0, client=client)
    model._seed, model._rounding, model.tasks_seen = state["counts"]
    losses = []
    for learner, X, y, table in state["tasks"]:
        columns = (Growing(X), Growing(y), Growing(np.array(table.tolist(), TASK)))
        losses.append(TaskLoss(as_learner(_build_learner(learner, parts)), model.task_loss == "mix", columns, client))
    restore_smc(model._smc, state["smc"], losses)
    return model


def _learner_state(learner: Any, parts: OwnParts) -> dict[str, Any]:
    if isinstance(learner, OwnLearner):
        return parts.refer("within_task", learner.source)
    kind, dictionary, loss = type(learner).__name__, learner.dictionary, learner.loss
    own = isinstance(dictionary, OwnDictionary)
    return {
        "kind": kind,
        "settings": {name: getattr(learner, name) for name in _LEARNERS[kind][1]},
        "dictionary": parts.refer("dictionary", dictionary.source)
        if own
        else [type(dictionary).__name__, dictionary.size],
        "loss": [loss.name, loss.parameter] if loss.formula else parts.refer("loss", loss._function),
    }


def _build_learner(state: dict[str, Any], parts: OwnParts) -> Any:
    if "own" in state:
        return parts.find(state)
    dictionary, loss = state["dictionary"], state["loss"]
    if isinstance(dictionary, dict):
        dictionary = parts.find(dictionary)
    else:
        dictionary = {"Chebyshev": Chebyshev, "Fourier": Fourier}[dictionary[0]](dictionary[1])
    loss = parts.find(loss) if isinstance(loss, dict) else Loss(*loss)
    return _LEARNERS[state["kind"]][0](dictionary, loss=loss, **state["settings"])
