"""Track a best action that jumps, by exponential weights with and without a discount.

In each round we choose a number, then see a noisy target and pay our distance to it, capped at 1. The cap makes the
loss non-convex, and flat far from the target, so no gradient points to a new leader. Without a discount, the law moves
only when the new place has done better over the whole past. With one, it moves as soon as the old place is forgotten.
"""

import matplotlib.pyplot as plt
import numba
import numpy as np

from samplers import SMC, Box

rng = np.random.default_rng(0)
leader = np.repeat([2.0, -2.0, 0.5], [100, 200, 150])
targets = leader + 0.2 * rng.normal(size=len(leader))


@numba.njit
def capped_distance(x, target):
    return min(abs(x[0] - target), 1.0)


def play(discount):
    """Return the action of each round, drawn before its target is seen."""
    smc = SMC(Box([-4.0], [4.0]), discount=discount, rng=0)
    drawn = []
    for target in targets:
        drawn.append(smc.draw()[0])
        # Past losses are replayed, so what changes goes in as data and not in a closure.
        smc.update(capped_distance, rate=1.0, data=target)
    return np.array(drawn)


def loss_of(chosen):
    return np.minimum(np.abs(chosen - targets), 1.0)


actions = {"no discount": play(1.0), "discount 0.95": play(0.95)}
regret = {name: np.cumsum(loss_of(drawn) - loss_of(leader)) for name, drawn in actions.items()}

fig, (top, bottom) = plt.subplots(2, sharex=True, figsize=(8, 6), layout="constrained")
rounds = np.arange(1, len(leader) + 1)
top.step(rounds, leader, color="black", linewidth=1, where="mid", label="current leader")
for name, drawn in actions.items():
    print(f"{name}: mean loss {loss_of(drawn).mean():.2f}, regret {regret[name][-1]:.0f}")
    top.plot(rounds, drawn, ".", markersize=4, alpha=0.7, label=name)
    bottom.plot(rounds, regret[name], label=name)
top.set(ylabel="Action drawn", title="Following a leader that jumps twice")
top.legend(loc="upper right", ncols=3, markerscale=2)
top.set_ylim(-4, 4)
bottom.set(xlabel="Round", ylabel="Cumulative regret\nagainst the current leader")
bottom.legend()
fig.savefig("changing_leader.png", dpi=150)
