"""What a diagnosis can find, each in its words."""

from dataclasses import dataclass

_ONE_SCALE = "coordinates in which the law has one scale"
_ADVICE = {
    "too_short": "Take more, with extend({more_draws}).",
    "frozen": "Check that the loss is finite around the start, lower the rate, or try {other}.",
    "separate_modes": "If x and -x are one model, pass symmetric=True; otherwise weigh the modes with sample_smc.",
    "high_rhat": "Take more draws, with extend({more_draws}).",
    "low_ess": "Take more draws, with extend({more_draws}), or try {other}.",
    "divergences": f"Use {{other}}, or choose {_ONE_SCALE}.",
    "low_bfmi": "Use {other}.",
    "funnel": f"Choose {_ONE_SCALE}, such as the non-centred form of a hierarchical model, or give a gradient.",
    "own_move": "Check its log ratio and the length of its steps, and compare with method='auto'.",
    "unmixed": "Raise max_moves if you set it; otherwise use more particles, or check with sample().",
    "too_few_particles": "Use particles={particles}.",
    "beyond_particles": "More particles will not mend that within the limits: check with sample().",
}


@dataclass(frozen=True)
class Finding:
    """One reason not to trust draws or a cloud. It prints as its observation, followed by its advice.

    Attributes
    ----------
    kind : str
        For draws, one of "too_short", "frozen", "separate_modes", "high_rhat", "low_ess", "divergences", "low_bfmi" and
        "funnel". For a cloud, one of "unmixed", "too_few_particles", "beyond_particles" and "funnel".
        "own_move" comes before any of these if the move was your own.
    observation : str
        What was found, in words.
    more_draws : int or None
        The number of further draws of each chain, if the advice names one.
    method : str or None
        Another method, if the advice names one. "smc" stands for `sample_smc`.
    particles : int or None
        The number of particles, if the advice names one.

    Examples
    --------
    >>> from samplers import Flat, GibbsPosterior, QuadraticLoss
    >>> draws = GibbsPosterior(Flat(1), QuadraticLoss([[1.0]], [0.0])).sample(4, rng=0)
    >>> finding = draws.diagnose().findings[0]
    >>> finding.kind, finding.advice
    ('too_short', 'Take more, with extend(1000).')
    """

    kind: str
    observation: str
    more_draws: int | None = None
    method: str | None = None
    particles: int | None = None

    @property
    def advice(self) -> str:
        """What to do about it, in words."""
        other = "sample_smc" if self.method == "smc" else f"method={self.method!r}"
        return _ADVICE[self.kind].format(other=other, **vars(self))

    def __str__(self) -> str:
        return f"{self.observation} {self.advice}"


def suspecting(method: str, findings: list[Finding]) -> list[Finding]:
    """A faulty move can cause any finding, and no other advice would then help."""
    if method != "own" or not findings:
        return findings
    return [Finding("own_move", "Your own move may be the cause of what follows."), *findings]
