"""The smoothers' kernel against a plain Kalman filter for each set of variances."""

import numpy as np
from scipy.linalg import expm
from scipy.special import softmax

from ewa.model.smoothing import filters


def transition(steps, swing_variance, swing_decay, level_shock, trend_variance, trend_decay):
    """Of (level, trend, swing), and the covariance of its shocks, in continuous time (Van Loan 1978)."""
    drift = np.array([[0, 1, 0], [0, -trend_decay, 0], [0, 0, -swing_decay]])
    shocks = np.diag([level_shock, 2 * trend_decay * trend_variance, 2 * swing_decay * swing_variance])
    both = expm(steps * np.block([[-drift, shocks], [np.zeros((3, 3)), drift.T]]))
    return both[3:, 3:].T, both[3:, 3:].T @ both[:3, 3:]


def one_filter(rows, variances):
    """Each row's forecast and the filter's deviance, both from before the row."""
    noise, *dynamics, coarse_prior, coarse_shock, fine_prior, fine_shock = variances
    mean, covariance = np.array([rows["response"][0], 0, 0]), np.diag([1e4, dynamics[3], dynamics[0]])
    values, doubts, seen = np.zeros(6), np.array([0] + [coarse_prior] * 2 + [fine_prior] * 3), set()
    scale, deviance, scaled, found, reads = 0.0, 0.0, 0, [], np.array([1.0, 0, 1])
    for steps, row in zip(np.diff(rows["time"], prepend=0), rows, strict=True):
        moves, shocks = transition(steps, *dynamics)
        mean, covariance = moves @ mean, moves @ covariance @ moves.T + shocks
        slots = [row["coarse"], row["fine"]]
        doubts[slots] += coarse_shock, fine_shock
        found.append((reads @ mean + values[slots].sum(), deviance))
        error, variance = row["response"] - found[-1][0], reads @ covariance @ reads + doubts[slots].sum()
        variance += noise / row["weight"]
        if row["fine"] in seen:
            square = error**2 / variance
            if scaled >= 5:
                deviance = deviance * (1 - 1 / 300) + np.log(variance * scale) + 5 * np.log1p(square / (4 * scale))
                variance *= max(np.sqrt(square / scale) / 2.5, 1)
                square = min(square, 9 * scale)
            scaled += 1
            scale += (square - scale) / min(scaled, 50)
        seen.add(row["fine"])
        gain = covariance @ reads / variance
        mean, covariance = mean + gain * error, covariance - variance * np.outer(gain, gain)
        values[slots] += doubts[slots] * error / variance
        doubts[slots] -= doubts[slots] ** 2 / variance
    return np.array(found)


def test_the_bank_is_its_filters_under_exponential_weights():
    rng, rows = np.random.default_rng(0), np.zeros(30, filters.ROW)
    rows["time"] = np.append(0, rng.choice([1, 1, 0.5, 3], 29).cumsum())
    rows["coarse"], rows["fine"] = 1 + np.arange(30) % 2, 3 + np.arange(30) % 3
    rows["response"] = rng.normal(size=30).cumsum() + rows["fine"] + 20 * (np.arange(30) == 17)
    rows["weight"], rows["date_end"] = rng.uniform(0.5, 2, 30), np.arange(1, 31)
    rows["past_level"], rows["is_trusted"] = np.nan, True
    bank = filters.Bank(filters.VARIANCES, filters.first_state(2, 3)[None], filters.first_tally(6)[None], 0.0)
    forecasts = np.empty((30, filters.FORECAST_COLUMNS))
    filters.run_rows(bank, rows, np.empty((filters.ADVANCED_ROWS, filters.FILTERS)), forecasts, np.empty(30))

    means, deviances = np.array([one_filter(rows, variances) for variances in filters.VARIANCES.T]).T
    mixed = (softmax(-deviances / 4, axis=1) * means).sum(axis=1)[8:]
    fading = [(1 - 1 / 500) ** np.arange(k)[::-1] for k in range(22)]
    bias = [weights @ (rows["response"][8:] - mixed)[: len(weights)] / (weights.sum() + 20) for weights in fading]
    assert np.isnan(forecasts[:8, filters.MEAN]).all()
    np.testing.assert_allclose(forecasts[8:, filters.MEAN], mixed + bias, rtol=1e-6)
