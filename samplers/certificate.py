"""A PAC-Bayes bound on a Gibbs posterior's true risk, and the rate that makes it smallest.

With probability 1 - delta over n independent rows, every law rho satisfies (Seeger 2002, Maurer 2004)

    kl(rho's empirical risk, its true risk) <= (KL(rho, prior) + log(2 sqrt(n)/delta))/n,

where kl is between two Bernoulli laws. For a Gibbs posterior, KL = -rate * its empirical risk - its log evidence.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from samplers.checks import Seed, as_generator, as_positive, as_threads
from samplers.losses.energy import Term, make_term, usable_threads
from samplers.losses.risk import EmpiricalRisk
from samplers.priors.base import Prior, as_prior
from samplers.results.cloud import Cloud
from samplers.smc.change import Effort
from samplers.smc.population import Population

_PARTICLES = 1024  # which measure KL to a few tenths of a nat, little beside log(2 sqrt(n)/delta)
_RATE_FACTOR = 1.25  # between the rates that are tried. The bound is flat around its best, so finer steps gain nothing
_MOST_RATE = 20.0  # times the rows. The best rate is n times a log odds ratio, which is smaller unless the risk is 0
_PATIENCE = 3.0  # the search ends at this multiple of the best rate so far
_REPLICAS = 4  # populations that measure the chosen posterior afresh, since the choice favours a lucky estimate
_MONTE_CARLO_SHARE = 0.1  # of delta, for the errors of the risk and of KL, half each
_BEYOND_THE_DRAWS = 10.0  # how much further than its draws' predictions an unbounded prior's loss is checked
_ROUNDING = 1e-12  # by which a loss may leave [0, 1]


@dataclass(frozen=True, eq=False)
class Certificate:
    """A PAC-Bayes bound on a Gibbs posterior's true risk, as `certify` returns it. It prints with its assumptions.

    Attributes
    ----------
    rate : float
        The rate that was chosen.
    risk : float
        The posterior mean of the empirical risk.
    kl : float
        The Kullback-Leibler divergence of the posterior from the prior, in nats.
    bound : float
        With probability `1 - delta`, the posterior mean of the true risk is at most this.
    cloud : Cloud
        The posterior at `rate`.
    delta : float
        The probability with which the bound may fail.
    rows : int
        The number of rows.

    Examples
    --------
    >>> from samplers import Gaussian
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> certificate = certify(Gaussian([0, 0], 1), EmpiricalRisk(X, np.sign(X[:, 0]), "zero_one"), rng=0)
    >>> certificate.rows, certificate.risk < certificate.bound < 0.15
    (200, True)
    """

    rate: float
    risk: float
    kl: float
    bound: float
    cloud: Cloud = field(repr=False)
    delta: float
    rows: int

    @property
    def assumptions(self) -> tuple[str, ...]:
        """The conditions under which the bound holds, as sentences."""
        return (
            "The rows are independent draws from the law on which the predictor will be used.",
            "The prior, the features and the loss were chosen without looking at these rows.",
            "The loss lies in [0, 1] on new rows too.",
            "Each prediction uses a fresh draw from the posterior. The bound covers the posterior's mean only if the "
            "loss is convex.",
            "The particles follow the posterior, which cloud.diagnose() checks. Their noise is allowed for.",
        )

    def __str__(self) -> str:
        claim = f"With probability {1 - self.delta:g}, the true risk is at most {self.bound:.4f}"
        figures = f"rate {self.rate:.4g}, risk {self.risk:.4f} on {self.rows:,} rows, KL {self.kl:.2f}"
        return "\n".join([f"{claim} ({figures}). This assumes:", *(f"- {line}" for line in self.assumptions)])


def certify(prior: Prior, risk: EmpiricalRisk, *, delta: float = 0.05, rng: Seed = None) -> Certificate:
    """Choose a Gibbs posterior's rate, and give a PAC-Bayes bound on its true risk.

    With probability `1 - delta` over n independent rows (Seeger 2002, Maurer 2004)::

        kl(empirical risk, true risk) <= (KL(posterior, prior) + log(2 sqrt(n) / delta)) / n

    Here kl is the divergence between two Bernoulli laws. The rate is the one on a grid that makes the bound smallest,
    and a tenth of `delta` is set aside for the Monte Carlo error.

    Parameters
    ----------
    prior : Prior
        A proper prior, chosen without looking at the rows.
    risk : EmpiricalRisk
        A risk without weights, whose loss lies in [0, 1] for every prediction that the prior allows.
    delta : float, default 0.05
        The probability with which the bound may fail, between 0 and 1.
    rng : int or numpy.random.Generator, optional
        The seed or the generator.

    Returns
    -------
    Certificate
        The `bound`, with its `rate`, `risk`, `kl`, `cloud` and `assumptions`.

    Examples
    --------
    >>> from samplers import Gaussian
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> certify(Gaussian([0, 0], 1), EmpiricalRisk(X, np.sign(X[:, 0]), "zero_one"), rng=0).bound < 0.05
    True
    """
    if not isinstance(risk, EmpiricalRisk):
        raise TypeError(f"risk must be an EmpiricalRisk, whose rows the bound counts, not {risk!r}")
    if risk.weights is not None:
        raise ValueError(
            "certify needs a risk without weights, since the bound is for the plain mean of independent rows"
        )
    if as_positive("delta", delta) >= 1:
        raise ValueError(f"delta must lie between 0 and 1, not {delta}")
    as_prior(prior).check_proper("certify")
    term = make_term(prior, risk, 1.0)
    population = Population.from_prior(prior, _PARTICLES, as_generator(rng))
    _check_range(prior, risk, population.particles.points)
    rows = len(risk.y)
    sampling_delta = (1 - _MONTE_CARLO_SHARE) * delta
    rate, population = _best_rate(population, term, rows, sampling_delta)
    measured = np.array([_risk_and_kl(Cloud(replica), rate) for replica in population.replicas(_REPLICAS)])
    mean_risk, kl = measured.mean(axis=0)
    risk_margin, kl_margin = _margins(measured, _MONTE_CARLO_SHARE * delta / 2)
    bound = seeger_bound(mean_risk + risk_margin, max(kl + kl_margin, 0.0), rows, sampling_delta)
    return Certificate(rate, float(mean_risk), max(float(kl), 0.0), bound, Cloud(population), delta, rows)


def seeger_bound(risk: float, kl: float, rows: int, delta: float) -> float:
    """The largest true risk that the inequality allows."""
    from scipy.optimize import brentq
    from scipy.special import rel_entr

    allowed = (kl + math.log(2 * math.sqrt(rows) / delta)) / rows
    risk = min(max(risk, 0.0), 1.0)

    def excess(true: float) -> float:
        return rel_entr(risk, true) + rel_entr(1 - risk, 1 - true) - allowed

    highest = 1 - _ROUNDING
    return 1.0 if risk >= highest or excess(highest) <= 0 else brentq(excess, risk, highest)


def _best_rate(population: Population, term: Term, rows: int, delta: float) -> tuple[float, Population]:
    """Temper through ever larger rates. The risk itself is `term`."""
    effort = Effort(usable_threads(term.loss, None, as_threads(None)))
    rate = 1.0
    best = (math.inf, 1.0, population)
    while rate <= min(_MOST_RATE * rows, _PATIENCE * max(best[1], math.sqrt(rows))):
        population = population.retargeted(term._replace(rate=rate), effort)
        bound = seeger_bound(*_risk_and_kl(Cloud(population), rate), rows, delta)
        if bound < best[0]:
            best = bound, rate, population
        rate *= _RATE_FACTOR
    return best[1:]


def _risk_and_kl(cloud: Cloud, rate: float) -> tuple[float, float]:
    energy = float((cloud.weights * cloud.energy).sum())
    return energy / rate, -energy - cloud.log_evidence


def _margins(measured: np.ndarray, chance: float) -> np.ndarray:
    """How far above the columns' means their expectations may lie, but for this chance."""
    from scipy.special import stdtrit

    return stdtrit(len(measured) - 1, 1 - chance) * measured.std(axis=0, ddof=1) / math.sqrt(len(measured))


def _check_range(prior: Prior, risk: EmpiricalRisk, draws: np.ndarray) -> None:
    """On a grid over each row's predictions: all that a bounded prior allows, or far beyond those of the draws."""
    if prior.reach is None:
        high = _BEYOND_THE_DRAWS * np.array([np.abs(draws @ row).max() for row in risk.X])
        low = -high
    else:
        low, high = prior.extremes(risk.X)
    predictions = np.linspace(low, high, 65)
    losses = risk.loss(predictions, risk.y)
    k, row = np.unravel_index(np.abs(losses - 0.5).argmax(), losses.shape)
    if not -_ROUNDING <= losses[k, row] <= 1 + _ROUNDING:
        raise ValueError(
            f"certify needs a loss in [0, 1], but for row {row} the prior allows the prediction "
            f"{predictions[k, row]:.4g}, whose loss is {losses[k, row]:.4g}. Use 'zero_one', or clip or rescale it"
        )
    if prior.reach is None and risk.loss.convex:
        raise ValueError(f"certify needs a loss in [0, 1], but under {prior!r} the {risk.loss.name} loss is unbounded")
