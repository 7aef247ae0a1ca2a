"""The three experiments, and the methods that each compares.

So that the peers are at their best, what they need tuned is tuned on a pilot stream with another seed.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dcml_bridge.experiments import streams
from dcml_bridge.experiments.runs import Judge, Trace, distance, error_rate, follow, least_squares
from dcml_bridge.learners.descent import SGDLearner, SGLDLearner
from dcml_bridge.learners.gibbs import GibbsLearner
from dcml_bridge.learners.rlm import RLMLearner
from dcml_bridge.meta.dcml import DCML
from dcml_bridge.meta.detectors import BOCPD, Boundaries, Window
from samplers.toolkit import as_choice

LEARNERS = {"gibbs": GibbsLearner, "rlm": RLMLearner, "sgd": SGDLearner, "sgld": SGLDLearner}
METHODS = ("alone", "default", "paper-true", "paper-none", "paper-window", "paper-bocpd")
_PILOT_TASKS = 200


class Setup(NamedTuple):
    stream: Callable[[int, float, int], Iterator[streams.Episode]]  # given the tasks, p and a seed
    base: Any
    judge: Judge
    measure: str
    constants: dict[str, float]  # lipschitz, growth and diameter
    rows: int
    weights: int
    kappa_rho: float | None = None  # the authors' hopping rate, where they give one


def base_learner(name: str, loss: str = "squared", **options: dict[str, Any]) -> Any:
    """`options` holds the settings of each learner that has any."""
    return LEARNERS[as_choice("--learner", name, LEARNERS)](loss, **options.get(name, {}))


def synthetic(learner: str) -> Setup:
    base, constants = base_learner(learner, sgd={"steps": 2}, sgld={"steps": 2}), {"lipschitz": 30.0, "growth": 2.0}
    return Setup(streams.synthetic, base, distance, "excess risk", constants | {"diameter": 5.0}, 100, 2, 0.8)


def few_shot(learner: str) -> Setup:
    constants = {"lipschitz": 4.0, "growth": 0.2, "diameter": 12.0}
    return Setup(streams.few_shot, base_learner(learner), distance, "squared distance to the truth", constants, 50, 10)


def images(learner: str, folder: Path) -> Setup:
    base, constants = (
        base_learner(learner, "softmax", gibbs={"draws": 200}),
        {"lipschitz": math.sqrt(2), "growth": 0.01},
    )
    stream = partial(streams.images, streams.read_images(folder))
    return Setup(stream, base, error_rate, "error rate", constants | {"diameter": 60.0}, 50, 1960)


def run_method(setup: Setup, method: str, tasks: int, p: float, seed: int, report: Callable[[float], None]) -> Trace:
    contenders, pilot = (
        _contenders(setup, method, seed),
        partial(setup.stream, min(_PILOT_TASKS, 1 + tasks // 5), p, seed + 1),
    )
    stream = partial(setup.stream, tasks, p, seed)
    if len(contenders) > 1:
        contenders.sort(key=lambda make: follow(make(pilot), pilot(), setup.judge).losses.mean())
    return follow(contenders[0](stream), stream(), setup.judge, report)


def _contenders(setup: Setup, method: str, seed: int) -> list[Callable[[Any], Any]]:
    """For each setting that may be the method's best, a function that makes it for a stream."""
    if as_choice("--method", method, METHODS) == "default":
        return [lambda stream: DCML(setup.base, rng=seed)]
    if method == "alone" and setup.judge is distance:
        return [lambda stream: least_squares]
    if method == "alone":
        return [partial(_alone, setup.base, strength, seed) for strength in (100.0, 300.0, 1000.0, 3000.0)]
    lipschitz, growth, diameter = setup.constants.values()
    kappa = setup.base.constants(setup.rows, setup.weights, lipschitz, growth).kappa
    if setup.kappa_rho is not None:
        return [partial(_paper, setup, method, seed, None, setup.kappa_rho / kappa)]
    whole_way = diameter / (kappa * math.sqrt(2 * growth))  # about the rate that takes phi all the way to w
    shares = product((0.03, 0.2, 1.0), (1.0,) if method == "paper-none" else (0.2, 1.0))
    return [partial(_paper, setup, method, seed, first * whole_way, hop * whole_way) for first, hop in shares]


def _alone(base: Any, strength: float, seed: int, stream: Any) -> Callable[[streams.Episode], np.ndarray]:
    rng = np.random.default_rng(seed)
    return lambda e: base.learn(e.X, e.y, np.zeros((e.X.shape[1], e.y.max() + 1)), strength, rng=rng)


def _paper(setup: Setup, method: str, seed: int, gamma0: float | None, rho: float, stream: Any) -> DCML:
    detector: Any = {"paper-window": Window(10), "paper-bocpd": BOCPD()}.get(method)
    if method == "paper-true":
        detector = Boundaries([t for t, episode in enumerate(stream()) if episode.changed])
    return DCML.from_paper(setup.base, **setup.constants, rho=rho, gamma0=gamma0, detector=detector, rng=seed)
