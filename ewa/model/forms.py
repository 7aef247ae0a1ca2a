"""The structures that a model weighs. Each starts from one that comes before it."""

from typing import NamedTuple

from ewa.model.likelihoods import Likelihood


class Form(NamedTuple):
    description: str
    indices: tuple[int, ...]  # it has the last of these numbers that the rows support
    slopes: bool = True
    drifts: bool = True
    task_noise: bool = False
    seasonal: bool = False  # whether it has the harmonics of the time
    likelihood: str | None = None  # by default the model's own


FORMS = {
    "single": Form("one index, with each task's link around a common one", (1,), slopes=False, drifts=False),
    "sparse": Form("one index on few features", (1,), slopes=False, drifts=False),
    "linear": Form("common and per-task slopes", (0,)),
    "slopes": Form("one index plus slopes, and noise by task", (1,), task_noise=True),
    "multi": Form("three indices plus slopes", (3,)),
    "multi_noise": Form("three indices plus slopes, and noise by task", (3,), task_noise=True),
    "level": Form("each task's own level, and no feature", (0,), slopes=False, task_noise=True),
    "log": Form("indices plus slopes, whose effects multiply", (0, 1, 3), task_noise=True, likelihood="lognormal"),
    "relative": Form("indices plus slopes, times each task's size", (0, 1, 3), task_noise=True, likelihood="relative"),
    "seasonal": Form("slopes, and each task's own weekly or yearly pattern", (0,), task_noise=True, seasonal=True),
    "log_seasonal": Form(
        "slopes and each task's pattern, whose effects multiply",
        (0,),
        task_noise=True,
        seasonal=True,
        likelihood="lognormal",
    ),
}
# These follow each task's own series through time: see `smoothing`. Each has its likelihood, and its description.
SMOOTHERS = {
    "smoothed": ("gaussian", "each task's own level, damped trend, and value for each hour, weekday or month"),
    "log_smoothed": ("lognormal", "each task's own level, trend and pattern, whose effects multiply"),
}
SEARCHED = ("single", "sparse")  # whose index is searched for by particles
_NEED_NOISE = ("multi_noise", "level", "log", "relative", "log_seasonal")


def names_for(likelihood: Likelihood, has_time: bool, has_calendar: bool) -> list[str]:
    suitable = [name for name in FORMS if likelihood.has_noise or name not in _NEED_NOISE]
    smoothers = list(SMOOTHERS) if has_time and likelihood.has_noise else []
    return [name for name in suitable if has_calendar or not FORMS[name].seasonal] + smoothers


def description_of(name: str) -> str:
    return FORMS[name].description if name in FORMS else SMOOTHERS[name][1]


def parent_of(name: str, indices: int) -> str:
    """The structure whose indices and outliers this one starts from."""
    if FORMS[name].likelihood is not None:
        return {0: "linear", 1: "slopes", 3: "multi_noise"}[indices]
    return {"multi": "slopes", "multi_noise": "multi", "level": "linear", "seasonal": "linear"}.get(name, "single")
