"""The experiments, and the methods that each compares.

So that the peers are at their best, what they need tuned is tuned on a pilot stream with another seed.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dcml_bridge import BOCPD, DCML, Boundaries, GibbsLearner, RLMLearner, SGDLearner, SGLDLearner, TorchLearner, Window
from dcml_bridge.experiments import streams
from dcml_bridge.experiments.runs import Judge, Model, Trace, distance, error_rate, follow, least_squares
from dcml_bridge.learners.base import Task
from samplers.toolkit import as_choice

LEARNERS = {"gibbs": GibbsLearner, "rlm": RLMLearner, "sgd": SGDLearner, "sgld": SGLDLearner}
METHODS = ("alone", "default", "paper-true", "paper-none", "paper-window", "paper-bocpd")
_AUTHORS_WINDOW = 10

# The pilot's length and what it tries were set by hand.
_MOST_PILOT_TASKS = 200
_TASKS_PER_PILOT_TASK = 5
# gamma0 and rho, as shares of the rate that takes phi all the way to w.
_GAMMA0_SHARES = (0.03, 0.2, 1.0)
_RHO_SHARES = (0.2, 1.0)

_PRETRAINING_SHARE = 142 / 242  # of Omniglot's characters. Of 242, it leaves 100 for the stream
_NETWORK_STEPS = 5


class Setup(NamedTuple):
    stream: Callable[[int, float, int], Iterator[streams.Episode]]  # given the tasks, p and a seed
    base: Any
    judge: Judge
    measure: str
    constants: dict[str, float]  # lipschitz, growth and diameter
    rows: int
    weights: int
    kappa_rho: float | None = None  # the authors' hopping rate, where they give one
    strengths_alone: tuple[float, ...] = ()  # to try on the pilot. With none, a task alone gets least squares


def base_learner(name: str, loss: str = "squared", **options: dict[str, Any]) -> Any:
    """`options` holds the settings of each learner that has any."""
    return LEARNERS[as_choice("--learner", name, LEARNERS)](loss, **options.get(name, {}))


def synthetic(learner: str) -> Setup:
    """With the authors' constants."""
    return Setup(
        stream=streams.synthetic,
        base=base_learner(learner, sgd={"steps": 2}, sgld={"steps": 2}),
        judge=distance,
        measure="excess risk",
        constants={"lipschitz": 30.0, "growth": 2.0, "diameter": 5.0},
        rows=100,
        weights=2,
        kappa_rho=0.8,
    )


def few_shot(learner: str) -> Setup:
    """The growth is the risk's curvature, 2 X'X/m. The other constants were set by hand."""
    return Setup(
        stream=streams.few_shot,
        base=base_learner(learner),
        judge=distance,
        measure="squared distance to the truth",
        constants={"lipschitz": 4.0, "growth": 0.2, "diameter": 12.0},
        rows=50,
        weights=10,
    )


def images(learner: str, folder: Path) -> Setup:
    """On rows of unit length the softmax loss is sqrt(2)-Lipschitz. The other constants were set by hand."""
    base = base_learner(learner, "softmax", gibbs={"draws": 200})
    return Setup(
        stream=partial(streams.images, streams.read_images(folder)),
        base=base,
        judge=error_rate,
        measure="error rate",
        constants={"lipschitz": math.sqrt(2), "growth": 0.01, "diameter": 60.0},
        rows=50,
        weights=1960,
        strengths_alone=(100.0, 300.0, 1000.0, 3000.0),
    )


def images_by_network(folder: Path, seed: int) -> Setup:
    """The poster's main experiment. The constants were set by hand, so that its strengths are near the best alone."""
    from dcml_bridge.experiments.convolutional import pretrained

    sets = streams.read_images(folder, streams.as_pictures)
    characters = sets["omniglot"]
    seen = round(_PRETRAINING_SHARE * len(characters))
    if len(characters) - seen < streams.WAYS:
        raise ValueError(
            f"omniglot.npz has {len(characters)} characters, too few to pretrain on some and stream others"
        )
    module = pretrained(characters[:seen], seed)
    return Setup(
        stream=partial(streams.images, sets | {"omniglot": characters[seen:]}),
        base=TorchLearner(module, "softmax", steps=_NETWORK_STEPS),
        judge=error_rate,
        measure="error rate",
        constants={"lipschitz": 5.0, "growth": 10.0, "diameter": 2.0},
        rows=50,
        weights=sum(parameter.numel() for parameter in module.parameters()),
        strengths_alone=(0.1, 0.3, 1.0, 3.0),
    )


def run_method(setup: Setup, method: str, tasks: int, p: float, seed: int, report: Callable[[float], None]) -> Trace:
    pilot_tasks = min(_MOST_PILOT_TASKS, 1 + tasks // _TASKS_PER_PILOT_TASK)
    pilot = partial(setup.stream, pilot_tasks, p, seed + 1)
    stream = partial(setup.stream, tasks, p, seed)

    def pilot_loss(make: Callable[[Any], Any]) -> float:
        return follow(make(pilot), pilot(), setup.judge).losses.mean()

    contenders = _contenders(setup, method, seed)
    make_best = min(contenders, key=pilot_loss) if len(contenders) > 1 else contenders[0]
    return follow(make_best(stream), stream(), setup.judge, report)


def _contenders(setup: Setup, method: str, seed: int) -> list[Callable[[Any], Any]]:
    """For each setting that may be the method's best, a function that makes it for a stream."""
    if as_choice("--method", method, METHODS) == "default":
        return [lambda stream: DCML(setup.base, rng=seed)]
    if method == "alone" and not setup.strengths_alone:
        return [lambda stream: least_squares]
    if method == "alone":
        return [partial(_alone, setup.base, strength, seed) for strength in setup.strengths_alone]
    lipschitz = setup.constants["lipschitz"]
    growth = setup.constants["growth"]
    diameter = setup.constants["diameter"]
    kappa = setup.base.constants(setup.rows, setup.weights, lipschitz, growth).kappa
    if setup.kappa_rho is not None:
        return [partial(_paper, setup, method, seed, None, setup.kappa_rho / kappa)]
    whole_way = diameter / (kappa * math.sqrt(2 * growth))  # about the rate that takes phi all the way to w
    rho_shares = (1.0,) if method == "paper-none" else _RHO_SHARES  # with no detector, rho is never used
    return [
        partial(_paper, setup, method, seed, gamma0_share * whole_way, rho_share * whole_way)
        for gamma0_share, rho_share in product(_GAMMA0_SHARES, rho_shares)
    ]


def _alone(base: Any, strength: float, seed: int, stream: Any) -> Callable[[streams.Episode], Model]:
    rng = np.random.default_rng(seed)

    def learn(episode: streams.Episode) -> Model:
        rows = base.checked_rows(episode.X, episode.y, None)
        weights = base.solve_task(Task(rows.X, rows.y, base.first_phi(rows.shape), strength, len(rows.X)), rng)
        return Model(weights, lambda X: base.predictor(rows)(X, weights))

    return learn


def _paper(setup: Setup, method: str, seed: int, gamma0: float | None, rho: float, stream: Any) -> DCML:
    detector: Any = {"paper-window": Window(_AUTHORS_WINDOW), "paper-bocpd": BOCPD()}.get(method)
    if method == "paper-true":
        detector = Boundaries([t for t, episode in enumerate(stream()) if episode.changed])
    return DCML.from_paper(setup.base, **setup.constants, rho=rho, gamma0=gamma0, detector=detector, rng=seed)
