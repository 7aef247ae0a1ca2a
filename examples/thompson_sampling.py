"""Recommend items to many users by Thompson sampling, and compare its regret with two simpler policies.

Each user has a hidden taste, and clicks on an item with the log odds taste . features. In each round a policy shows
each user one item of a fixed catalogue, and sees only whether it was clicked. Regret is the expected clicks lost
against always showing that user's best item.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

from samplers import Gaussian, OnlineEWA

USERS, ITEMS, FEATURES, ROUNDS = 100, 20, 5, 600

rng = np.random.default_rng(0)
catalogue = rng.normal(size=(ITEMS, FEATURES)) / np.sqrt(FEATURES)
tastes = rng.normal(size=(USERS, FEATURES))
click_chance = expit(tastes @ catalogue.T)
# All policies meet the same luck, so that their differences are their own.
luck = rng.uniform(size=(ROUNDS, USERS))


def thompson(learners):
    return (learners.draw() @ catalogue.T).argmax(axis=1)


def greedy(learners):
    return np.argmax([learners.predict(np.tile(item, (USERS, 1))) for item in catalogue], axis=0)


def at_random(learners):
    return rng.integers(ITEMS, size=USERS)


def play(policy):
    """Return each user's cumulative regret after each round."""
    # At the default rate of 1, EWA under the logistic loss is Bayesian logistic regression.
    learners = OnlineEWA(Gaussian(np.zeros(FEATURES), 1.0), "logistic", size=USERS, rng=0)
    lost = np.empty((ROUNDS, USERS))
    for t in range(ROUNDS):
        shown = policy(learners)
        chance = click_chance[np.arange(USERS), shown]
        learners.update(catalogue[shown], np.where(luck[t] < chance, 1, -1))
        lost[t] = click_chance.max(axis=1) - chance
    return lost.cumsum(axis=0)


regret = {"Thompson sampling": play(thompson), "greedy": play(greedy), "random": play(at_random)}

fig, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
rounds = np.arange(1, ROUNDS + 1)
for name, by_user in regret.items():
    mean, error = by_user.mean(axis=1), by_user.std(axis=1, ddof=1) / np.sqrt(USERS)
    print(f"{name}: {mean[-1]:.1f} +- {error[-1]:.1f} clicks lost per user, {by_user[-1].max():.0f} for the worst")
    ax.plot(rounds, mean, label=name)
    ax.fill_between(rounds, mean - 2 * error, mean + 2 * error, alpha=0.2)
ax.set(xlabel="Round", ylabel="Cumulative regret (clicks per user)", xlim=(0, ROUNDS))
ax.set(title=f"Mean regret of {USERS} users, with two standard errors", ylim=(0, 1.6 * regret["greedy"][-1].mean()))
ax.legend()
fig.savefig("thompson_sampling.png", dpi=150)
