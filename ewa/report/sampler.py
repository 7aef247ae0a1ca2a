"""The demo's part of the report: the index's posterior closing in on the truth, and chains on the last one."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import ScalarFormatter
from sklearn.base import clone

from ewa.report.rendering import FULL, picture

_FIRST_DATES, _SNAPSHOTS = 3, 7  # the posterior is read after so many dates at first, and so many times in all
_TRACED = 2  # the largest weights
_TRACED_DRAWS = 250  # of each chain. More would be a solid band


def sampler_section(model: Any, *, truth: pd.Series) -> dict[str, Any]:
    """`truth` has the true weight of each feature that has one. The model has a time."""
    posterior = model.index_posterior()
    draws = posterior.sample(rng=0)
    verdict = draws.diagnose()
    names = truth.abs().nlargest(_TRACED).index
    return {
        "closing_in": picture(partial(closing_in, posteriors_over_time(model, truth), truth), width=FULL, height=3.8),
        "traces": [
            picture(partial(_trace, draws.values[:, :_TRACED_DRAWS, posterior.names.index(name)], name), height=2.6)
            for name in names
        ],
        "shape": draws.values.shape,
        "converged": verdict.converged,
        "ess": float(verdict.ess.min()),
        "rhat": float(verdict.rhat.max()),
        "problems": verdict.problems,
    }


def posteriors_over_time(model: Any, truth: pd.Series) -> pd.DataFrame:
    """The index's weights and intervals, by the number of dates learned and the feature."""
    rows = model.remembered()
    times = np.unique(rows.times)
    found = {}
    for count in np.unique(np.geomspace(_FIRST_DATES, len(times), _SNAPSHOTS).round().astype(int)).tolist():
        part = rows[rows.times <= times[count - 1]]
        index = clone(model).fit(part, part.y).describe().features.loc[truth.index, ["weight", "lower", "upper"]]
        is_mirrored = index.weight @ truth < 0  # theta and -theta are one model
        found[count] = -index.rename(columns={"lower": "upper", "upper": "lower"}) if is_mirrored else index
    return pd.concat(found, names=["dates", "feature"])


def closing_in(posteriors: pd.DataFrame, truth: pd.Series, *, ax: Axes) -> Axes:
    for k, (name, true_weight) in enumerate(truth.items()):
        own = posteriors.xs(name, level="feature")
        ax.fill_between(own.index, own.lower, own.upper, color=f"C{k}", alpha=0.2, linewidth=0)
        ax.plot(own.weight, "o-", color=f"C{k}", markersize=3, label=name)
        ax.axhline(true_weight, color=f"C{k}", linestyle="--", linewidth=0.9)
    ax.set(xscale="log", xticks=own.index, xlabel="days learned", ylabel="weight in the index")
    ax.xaxis.set_major_formatter(ScalarFormatter())
    ax.minorticks_off()
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def _trace(chains: np.ndarray, name: str, *, ax: Axes) -> None:
    ax.plot(chains.T, linewidth=0.6, alpha=0.8)
    ax.set(xlabel="draw", ylabel=f"weight of {name}")
