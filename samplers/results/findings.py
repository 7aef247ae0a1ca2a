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
    "funnel": f"Choose {_ONE_SCALE}, such as the non-centred form of a hierarchical model.",
    "unmixed": "Raise max_moves if you set it; otherwise use more particles, or check with sample().",
    "too_few_particles": "Use particles={particles}.",
    "beyond_particles": "More particles will not mend that within the limits: check with sample().",
}


@dataclass(frozen=True)
class Finding:
    """One reason not to trust a result: its `kind`, the `observation` behind it, and `advice` on what to do.

    The advice names `more_draws` a chain, another `method` ("smc" for `sample_smc`) or a number of `particles`. Those
    that it does not name are None.
    """

    kind: str
    observation: str
    more_draws: int | None = None
    method: str | None = None
    particles: int | None = None

    @property
    def advice(self) -> str:
        other = "sample_smc" if self.method == "smc" else f"method={self.method!r}"
        return _ADVICE[self.kind].format(other=other, **vars(self))

    def __str__(self) -> str:
        return f"{self.observation} {self.advice}"
