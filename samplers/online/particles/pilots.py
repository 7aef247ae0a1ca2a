"""Watching for a leader that the cloud has left.

A cloud drops a region once its weight there is negligible, and no move leads back to it. So a reserve of *pilots*,
which are prior draws that are never resampled, keeps its summed loss at the cost of one evaluation a round. A pilot's
*deficit* is minus the log of its posterior over prior density. Three signs call for a search from the prior:

1. The pilots' own estimate of the evidence passes the cloud's.
2. A pilot has won back a good part of its deficit, as one does on the slope of a rising mode.
3. The cloud has slumped: its advantage over the prior has long been under half of what it used to be. This shows even
   when the new leader's basin is too narrow to hold a pilot.

The last two are CUSUM statistics. While they grow, searches are repeated at geometrically spaced rounds.
"""

import math

import numpy as np

from samplers._numba.jit import lean_kernel, subroutine
from samplers._numba.lanes import LANES, full, largest_lane, total, view, where
from samplers._numba.maths import exp, maximum

# A record of the pilots has a row for each of these, with a column for each pilot. The last row holds single numbers.
ENERGY, _DEFICIT, _GAIN, _NUMBERS = range(4)
RECORD_ROWS = 4
_ADVANTAGE, _MEMORY, _SLUMP, _SINCE_SEARCH, _EXCESS, _ALARM, _EXCESS_AT_SEARCH, _ALARM_AT_SEARCH = range(8)

_PILOT_SHARE = 0.25  # of the particles
_FEWEST_PILOTS = 64  # fewer would miss a basin that holds a twentieth of the prior too often
_EXCESS_EVIDENCE = 1.5  # nats. Pilots that see only what the cloud sees rarely pass it by so much
_LEAST_ALARM = 7.0  # nats, the log of a thousand particles: a region that is behind by less is still in the cloud
_WON_BACK = 0.1  # the share of its deficit that a pilot must regain, which chance gives only in the first rounds
_SLUMP_SHARE = 0.2  # of all the advantage so far. A rival that is as good as the leader was overtakes it at a half
_SEARCH_SPACING = 0.03  # of the rounds that are remembered. A new leader is found half of that late, on average


def pilot_count(particles: int) -> int:
    return LANES * math.ceil(max(_PILOT_SHARE * particles, _FEWEST_PILOTS) / LANES)


def first_record(energy: np.ndarray, log_evidence: float, rounds: int) -> np.ndarray:
    """For pilots that join after these rounds. `energy` is (..., pilots)."""
    record = np.zeros((*energy.shape[:-1], RECORD_ROWS, energy.shape[-1]))
    record[..., ENERGY, :] = energy
    record[..., _DEFICIT, :] = energy + log_evidence
    record[..., _NUMBERS, _MEMORY] = rounds
    return record


def after_search(record: np.ndarray, log_evidence: float, *, adopted: bool) -> np.ndarray:
    """The record that waits for a stronger sign. If the search found a new leader, the old signs are spent."""
    record = record.copy()
    numbers = record[_NUMBERS]
    if adopted:
        record[_DEFICIT] = record[ENERGY] + log_evidence
        record[_GAIN] = numbers[_SLUMP] = numbers[_EXCESS] = numbers[_ALARM] = 0.0
    numbers[_SINCE_SEARCH] = 0.0
    numbers[_EXCESS_AT_SEARCH] = max(numbers[_EXCESS], 0.0)
    numbers[_ALARM_AT_SEARCH] = numbers[_ALARM]
    return record


@subroutine
def _log_mean_exp_of_minus(values: np.ndarray) -> float:
    tops = full(values, -math.inf)
    for k in range(len(values) // LANES):
        tops = maximum(-view(values, 0)[k], tops)
    top = largest_lane(tops)
    sums = full(values, 0.0)
    for k in range(len(values) // LANES):
        sums += exp(-view(values, 0)[k] - top)
    return top + math.log(total(sums) / len(values)) if top > -math.inf else top


@lean_kernel
def calls_for_search(before: np.ndarray, after: np.ndarray, kept: float, log_evidence: float) -> bool:
    """Complete the record `after` a round, whose row of energies is filled. The round kept this share of the past."""
    changes = view(after[_NUMBERS], 0)  # the last row is workspace at first
    alarms = full(after, 0.0)
    for k in range(after.shape[1] // LANES):
        deficit = view(after[ENERGY], 0)[k] + log_evidence
        earlier = view(before[_DEFICIT], 0)[k]
        change = where(earlier < math.inf, deficit - kept * earlier, math.inf)
        gain = maximum(kept * view(before[_GAIN], 0)[k] - change, 0.0)
        view(after[_DEFICIT], 0)[k] = deficit
        view(after[_GAIN], 0)[k] = gain
        changes[k] = change
        alarms = maximum(gain - _WON_BACK * (gain + maximum(deficit, 0.0)), alarms)
    advantage = min(-_log_mean_exp_of_minus(after[_NUMBERS]), 1e100)

    old = before[_NUMBERS]
    new = after[_NUMBERS]
    usual = max(old[_ADVANTAGE], 0.0) / max(old[_MEMORY], 1.0)
    new[_ADVANTAGE] = kept * old[_ADVANTAGE] + advantage
    new[_MEMORY] = kept * old[_MEMORY] + 1.0
    new[_SLUMP] = max(kept * old[_SLUMP] + 0.5 * usual - advantage, 0.0)
    new[_SINCE_SEARCH] = old[_SINCE_SEARCH] + 1.0
    new[_EXCESS] = _log_mean_exp_of_minus(after[_DEFICIT])
    new[_ALARM] = max(largest_lane(alarms), new[_SLUMP] - _SLUMP_SHARE * max(new[_ADVANTAGE], 0.0))
    new[_EXCESS_AT_SEARCH] = max(min(old[_EXCESS_AT_SEARCH], new[_EXCESS]), 0.0)
    new[_ALARM_AT_SEARCH] = min(old[_ALARM_AT_SEARCH], new[_ALARM])

    is_due = new[_SINCE_SEARCH] >= _SEARCH_SPACING * new[_MEMORY]
    alarmed = new[_ALARM] > max(_LEAST_ALARM, new[_ALARM_AT_SEARCH] + _EXCESS_EVIDENCE)
    return new[_EXCESS] > new[_EXCESS_AT_SEARCH] + _EXCESS_EVIDENCE or (is_due and alarmed)
