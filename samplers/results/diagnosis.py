"""A verdict on draws, by Stan's rules: R-hat, bulk and tail ESS (Vehtari et al. 2021), divergences and E-BFMI."""

import math
import warnings
from dataclasses import dataclass, field

import numpy as np

from samplers.checks import MAX_NUMBERS
from samplers.moves.components import MAX_DIM
from samplers.priors.sparse_sphere import RARELY_USED
from samplers.results.arviz import import_arviz
from samplers.results.findings import Finding, suspecting

MIN_ESS = 400  # Vehtari et al.'s, from which R-hat itself can be trusted
MAX_RHAT = 1.01  # theirs too
LOG_DENSITY = "the log density"  # which is judged like a coordinate
_MIN_DRAWS = 8  # a chain, whose halves ArviZ needs to hold four each
_APART = 1.25  # an R-hat that more draws alone rarely mend
_FAR_APART = 300.0  # times the summed ranges of two modes, each of which is some five standard deviations
_MIN_BFMI = 0.3  # Betancourt (2016)
_MARGIN = 1.5  # on the number of draws that is advised, since an ESS is itself noisy
_FLAT = 1e-9  # a relative range of the log density that is only rounding


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """The verdict of `diagnose()` on draws or a cloud. It prints as its `summary`, followed by its `problems`.

    A mode that no chain or particle found cannot be seen.

    Attributes
    ----------
    findings : list of Finding
        The reasons not to trust the result. Any one of them fails the verdict.
    ess : ndarray
        Shape (dim,). Each coordinate's bulk effective sample size. For a cloud, it is the number of independent draws
        whose mean varies as that of a population does.
    rhat : ndarray
        Shape (dim,). Each coordinate's R-hat: the larger of the rank-normalised and the folded one.
    tail_ess : ndarray
        Shape (dim,). Each coordinate's tail effective sample size. For a cloud, it is as `ess`, but for the variance.

    Examples
    --------
    >>> from samplers import Flat, GibbsPosterior, QuadraticLoss
    >>> verdict = GibbsPosterior(Flat(1), QuadraticLoss([[1.0]], [0.0])).sample(rng=0).diagnose()
    >>> verdict.converged, verdict.problems, bool(verdict.ess.min() > 400)
    (True, [], True)
    """

    findings: list[Finding]
    ess: np.ndarray
    rhat: np.ndarray
    tail_ess: np.ndarray
    _judged: np.ndarray | None = field(default=None, repr=False)  # the coordinates that the summary speaks of

    @property
    def converged(self) -> bool:
        """Whether there are no findings."""
        return not self.findings

    @property
    def problems(self) -> list[str]:
        """The findings, as sentences that say what to do."""
        return list(map(str, self.findings))

    @property
    def summary(self) -> str:
        """The verdict and its worst figures, in one line."""
        verdict = "Converged" if self.converged else "Not converged"
        shown = self._judged if self._judged is not None and self._judged.any() else slice(None)
        ess = self.ess[shown].min()
        tail = self.tail_ess[shown].min()
        rhat = self.rhat[shown].max()
        figures = f"smallest ESS {ess:,.0f} (in the tails {tail:,.0f}), largest R-hat {rhat:.3f}"
        return f"{verdict}: {figures}."

    def __str__(self) -> str:
        return "\n".join([self.summary, *(f"- {problem}" for problem in self.problems)])


def diagnose(
    values: np.ndarray,
    log_density: np.ndarray,
    funnel: list[Finding],
    names: tuple[str, ...],
    sparse: bool,
    statistics: dict[str, np.ndarray],
    method: str,
) -> Diagnosis:
    """`values` is (chains, draws, dim). `sparse` says that a coordinate may rightly stay at 0."""
    chains, length, dim = values.shape
    if length < _MIN_DRAWS:
        finding = Finding("too_short", f"{length} draws a chain are too few to judge.", more_draws=1000)
        return Diagnosis([finding], *np.full((3, dim), np.nan))
    series = np.dstack([values, log_density])
    # One chain is judged by its halves.
    ess, tail, rhat = arviz_statistics(series if chains > 1 else series[0, : length // 2 * 2].reshape(2, -1, dim + 1))
    judged = worth_judging(series, sparse)
    still = (values == values[:, :1]).all(axis=1)
    findings = []
    other = _other_method(method, dim, sparse)
    # ArviZ gives a frozen chain a full ESS. A sparse chain may rightly keep a coordinate at 0.
    if (frozen := np.flatnonzero(still.all(axis=1) if sparse else still.any(axis=1))).size:
        ess[:dim][still.all(axis=0)] = tail[:dim][still.all(axis=0)] = 0.0
        findings.append(Finding("frozen", f"Chain {', '.join(map(str, frozen))} never moved (frozen).", method=other))
    most_more_draws = MAX_NUMBERS // (chains * dim) - length
    labels = np.array([*names, LOG_DENSITY])[judged]
    if judged.any():
        findings += _disagreement(rhat[judged], labels, length, most_more_draws) or (
            [] if sparse else _needles(values, names)
        )
    if judged.any() and not frozen.size:
        findings += _scarcity(ess[judged], tail[judged], labels, length, most_more_draws, other)
    if "diverging" in statistics:
        findings += _hamiltonian_findings(statistics, other)
    findings += funnel
    return Diagnosis(suspecting(method, findings), ess[:dim], rhat[:dim], tail[:dim], judged[:dim] if sparse else None)


def worth_judging(series: np.ndarray, sparse: bool) -> np.ndarray:
    """Of the coordinates and then the log density, which are the last axis."""
    ranges = np.ptp(series, axis=(0, 1))
    judged = ranges > 0
    judged[-1] = ranges[-1] > _FLAT * np.abs(series[..., -1]).max()
    if sparse:
        judged[:-1] &= (series[..., :-1] != 0).mean(axis=(0, 1)) > RARELY_USED
    return judged


def arviz_statistics(series: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The bulk ESS, the tail ESS, and the larger of the rank-normalised and the folded R-hat. A constant's is 1."""
    arviz = import_arviz()
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # of constant coordinates, which are reported here
        data = arviz.convert_to_dataset({"x": series})
        found = arviz.ess(data), arviz.ess(data, method="tail", prob=(0.05, 0.95)), arviz.rhat(data)
    ess, tail, rhat = (np.array(figures["x"], dtype=float) for figures in found)
    ess = np.where(np.isnan(ess), series[..., 0].size, ess)
    return ess, np.where(np.isnan(tail), ess, tail), np.where(np.isnan(rhat), 1.0, rhat)


def _other_method(method: str, dim: int, sparse: bool) -> str:
    sturdiest = ("mixture", "slice") if dim <= MAX_DIM else ("slice", "metropolis")
    return "smc" if sparse else next(name for name in sturdiest if name != method)


def _disagreement(rhat: np.ndarray, labels: np.ndarray, length: int, most_more_draws: int) -> list[Finding]:
    worst = rhat.max()
    label = labels[rhat.argmax()]
    if worst > _APART:
        observation = f"The chains disagree about {label} (R-hat {worst:.2f}): they may be in separate modes."
        return [Finding("separate_modes", observation, method="smc")]
    if worst > MAX_RHAT:
        more = _more_draws(length, most_more_draws, (worst - 1) / (MAX_RHAT - 1))  # R-hat - 1 falls as 1/draws
        return [Finding("high_rhat", f"R-hat is {worst:.3f} for {label}, above {MAX_RHAT}.", more)]
    return []


def _needles(values: np.ndarray, names: tuple[str, ...]) -> list[Finding]:
    """Chains may jump freely between the modes that were found. Modes so narrow are found only by luck, though."""
    quantiles = np.quantile(values, np.linspace(0.01, 0.99, 50), axis=(0, 1))
    gaps = np.diff(quantiles, axis=0)
    widths = np.sort(gaps, axis=0)[:-2].sum(axis=0)  # a quantile may fall within the gap, and so split it
    if not (is_split := (gaps.max(axis=0) > _FAR_APART * widths) & (widths > 0)).any():
        return []
    observation = (
        f"The draws of {names[is_split.argmax()]} lie in separate modes, thousands of their own widths apart, so "
        "others as narrow may have been missed."
    )
    return [Finding("separate_modes", observation, method="smc")]


def _scarcity(
    ess: np.ndarray, tail: np.ndarray, labels: np.ndarray, length: int, most_more_draws: int, other: str
) -> list[Finding]:
    kind, sizes = ("ESS", ess) if ess.min() <= tail.min() else ("tail ESS", tail)
    if sizes.min() >= MIN_ESS:
        return []
    observation = f"The {kind} is only {sizes.min():.0f} for {labels[sizes.argmin()]}, and should reach {MIN_ESS}."
    return [Finding("low_ess", observation, _more_draws(length, most_more_draws, MIN_ESS / max(sizes.min(), 1)), other)]


def _more_draws(length: int, most_more_draws: int, shortfall: float) -> int:
    return min(100 * math.ceil(length * max(_MARGIN * shortfall - 1, 1) / 100), most_more_draws)


def _hamiltonian_findings(statistics: dict[str, np.ndarray], other: str) -> list[Finding]:
    findings = []
    if count := statistics["diverging"].sum():
        observation = (
            f"{count} of the draws followed a divergence: somewhere the law is too narrow for HMC's steps, and more "
            "draws will not mend that."
        )
        findings.append(Finding("divergences", observation, method=other))
    energy = statistics["energy"]
    bfmi = ((np.diff(energy, axis=1) ** 2).mean(axis=1) / np.maximum(energy.var(axis=1), 1e-300)).min()
    if bfmi < _MIN_BFMI:
        observation = (
            f"The E-BFMI is only {bfmi:.2f}, and should reach {_MIN_BFMI}: HMC changes its energy too slowly to reach "
            "the tails."
        )
        findings.append(Finding("low_bfmi", observation, method=other))
    return findings
