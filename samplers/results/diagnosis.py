"""A verdict on draws, from ArviZ's rank-normalised R-hat and bulk ESS (Vehtari et al. 2021)."""

import warnings
from dataclasses import dataclass

import numpy as np

from samplers.results.arviz import import_arviz

MIN_ESS = 400  # Vehtari et al.'s, from which R-hat itself can be trusted
_MIN_DRAWS = 8  # a chain, whose halves ArviZ needs to hold four each
_RARELY_USED = 0.05  # a coordinate that is 0 in all but this share of the draws has too few values to rank
_APART = 1.25  # an R-hat that more draws alone rarely mend


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """`ess` and `rhat` have one entry for each coordinate. `problems` are sentences that say what to do."""

    problems: list[str]
    ess: np.ndarray
    rhat: np.ndarray

    @property
    def converged(self) -> bool:
        return not self.problems

    def __str__(self) -> str:
        verdict = "Converged" if self.converged else "Not converged"
        figures = f"smallest ESS {np.fmin.reduce(self.ess):,.0f}, largest R-hat {np.fmax.reduce(self.rhat):.3f}"
        return "\n".join([f"{verdict}: {figures}.", *(f"- {problem}" for problem in self.problems)])


def diagnose(values: np.ndarray, names: tuple[str, ...], sparse: bool) -> Diagnosis:
    """`values` is (chains, draws, dim). `sparse` says that a coordinate may rightly stay at 0."""
    chains, length, dim = values.shape
    if length < _MIN_DRAWS:
        return Diagnosis([f"{length} draws a chain are too few to judge. Take more draws."], *np.full((2, dim), np.nan))
    # One chain is judged by its halves.
    ess, rhat = _statistics(values if chains > 1 else values[0, : length // 2 * 2].reshape(2, -1, dim))
    still = (values == values[:, :1]).all(axis=1)
    problems = []
    # ArviZ gives a frozen chain a full ESS. A sparse chain may rightly keep a coordinate at 0.
    if (frozen := np.flatnonzero(still.all(axis=1) if sparse else still.any(axis=1))).size:
        ess[still.all(axis=0)] = 0.0
        problems.append(
            f"Chain {', '.join(map(str, frozen))} never moved (frozen). Check that the loss is finite around the "
            "start, lower the rate, or try method='slice'."
        )
    judged = np.isfinite(ess) & ~np.isnan(rhat)
    if sparse:
        judged &= (values != 0).mean(axis=(0, 1)) > _RARELY_USED
    if judged.any():
        worst = int(np.where(judged, rhat, -np.inf).argmax())
        slowest = int(np.where(judged, ess, np.inf).argmin())
        if rhat[worst] > _APART:
            problems.append(
                f"The chains disagree about {names[worst]} (R-hat {rhat[worst]:.2f}): they may be in separate modes. "
                "If x and -x are one model, pass symmetric=True; otherwise weigh the modes with sample_smc."
            )
        elif rhat[worst] > _rhat_limit(dim):
            problems.append(f"R-hat is {rhat[worst]:.3f} for {names[worst]}. Take more draws, or a longer warmup.")
        if ess[slowest] < MIN_ESS and not frozen.size:
            more = int(np.ceil(1.5 * MIN_ESS / max(ess[slowest], 1)))
            problems.append(
                f"The ESS is only {ess[slowest]:.0f} for {names[slowest]}, and should reach {MIN_ESS}. "
                f"Take about {more} times as many draws, or try another method."
            )
    return Diagnosis(problems, ess, rhat)


def _rhat_limit(dim: int) -> float:
    """1.01, and a little more for the largest of many coordinates, which passes 1.01 by chance alone."""
    return 1.01 + 0.002 * np.log(max(dim / 10, 1))


def _statistics(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    arviz = import_arviz()
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # of constant coordinates, which are reported here
        data = arviz.convert_to_dataset({"x": values})
        return np.array(arviz.ess(data)["x"], dtype=float), np.array(arviz.rhat(data)["x"], dtype=float)
