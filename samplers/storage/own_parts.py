"""The user's own losses, dictionaries, learners and detectors, which a file names but cannot hold."""

from typing import Any

from samplers.priors.base import Prior, as_prior, prior_from_state, prior_state
from samplers.storage.errors import ModelFileError


class OwnParts:
    """A file numbers the parts of each role in order of first use, and `load` is given them again."""

    def __init__(self, **given: Any) -> None:
        self._given = given
        self._numbered: dict[str, list[Any]] = {}

    def refer(self, role: str, part: Any) -> dict[str, Any]:
        """What stands for the part in a state."""
        seen = self._numbered.setdefault(role, [])
        if not any(part is other for other in seen):
            seen.append(part)
        number = next(k for k, other in enumerate(seen) if other is part)
        return {"own": role, "number": number, "name": getattr(part, "__name__", type(part).__name__)}

    def find(self, reference: dict[str, Any]) -> Any:
        """The part that a reference stands for. Several parts of one role are given as a dict from their numbers."""
        role = reference["own"]
        number = reference["number"]
        given = self._given.get(role)
        parts = given if isinstance(given, dict) else {0: given}
        if parts.get(number) is None:
            how = f"{role}=..." if number == 0 else f"{role}={{0: ..., {number}: ...}}, numbered in order of first use"
            raise ModelFileError(
                f"this model used your own {role} ({reference['name']}), which is not stored: pass {how} to load"
            )
        return parts[number]

    def prior_state(self, prior: Prior) -> dict[str, Any]:
        """A prior by its arguments; or if it has the user's code, a reference with the blocks that it must have."""
        return self.refer("prior", prior) | {"layout": _layout(prior)} if prior.is_users_code else prior_state(prior)

    def prior_from(self, state: dict[str, Any]) -> Prior:
        if "own" not in state:
            return prior_from_state(state)
        prior = as_prior(self.find(state))
        if state.get("layout", _layout(prior)) != _layout(prior):  # format 3 has none
            raise ModelFileError(
                f"this model's prior has {state['layout']}, but the one given to load has {_layout(prior)}"
            )
        return prior


def _layout(prior: Prior) -> str:
    blocks = ", ".join(f"{name} ({span.stop - span.start})" for name, span in prior.spans.items())
    return f"the blocks {blocks}" if blocks else f"{prior.dim} coordinates"
