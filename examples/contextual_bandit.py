"""Choose one of many offers by Thompson sampling with 100 features, from the exact law and from a Laplace
approximation.

An offer is clicked with the log odds taste . features. The taste is drawn from the learners' prior, so exact Thompson
sampling is the policy that the theory is about. The approximation is the usual online one: a Gaussian, moved to the
mode of each new row's posterior, with that row's curvature added. Regret is the expected clicks lost against the best
offer.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from samplers import Gaussian, OnlineEWA

FEATURES, OFFERS, ROUNDS, REPEATS = 100, 20, 2000, 8


class Laplace:
    """It has the `draw` and `update` of `OnlineEWA`, and keeps a square root of its covariance."""

    def __init__(self, seed):
        self.mean, self.root, self.rng = np.zeros(FEATURES), np.eye(FEATURES), np.random.default_rng(seed)

    def draw(self):
        return self.mean + self.root @ self.rng.standard_normal(FEATURES)

    def update(self, x, y):
        white = y * x @ self.root
        margin, variance, gain = y * x @ self.mean, white @ white, self.root @ white
        pull = brentq(lambda pull: pull - expit(-margin - variance * pull), 0, 1)  # the loss's slope at the new mode
        self.mean += pull * gain
        self.root -= (1 - (1 + pull * (1 - pull) * variance) ** -0.5) / variance * np.outer(gain, white)


def exact(seed):
    return OnlineEWA(Gaussian(np.zeros(FEATURES), 1.0), "logistic", rng=seed)


def play(learner, world):
    """Return the cumulative regret. One seed gives each policy the same taste, offers and luck."""
    rng, lost = np.random.default_rng([world, 1]), np.empty(ROUNDS)
    taste = rng.normal(size=FEATURES)
    for t in range(ROUNDS):
        offers = rng.normal(size=(OFFERS, FEATURES))
        chances = expit(offers @ taste)
        shown = np.argmax(offers @ learner.draw())
        learner.update(offers[shown], 1 if rng.uniform() < chances[shown] else -1)
        lost[t] = chances.max() - chances[shown]
    return lost.cumsum()


play(exact(0), 0)  # loads the kernels, which should not be timed
fig, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
rounds, regrets = np.arange(1, ROUNDS + 1), {}
for name, start in {"OnlineEWA, the exact law": exact, "Online Laplace approximation": Laplace}.items():
    began = time.perf_counter()
    regret = regrets[name] = np.array([play(start(world), world) for world in range(REPEATS)])
    pace = 1e3 * (time.perf_counter() - began) / regret.size
    mean, error = regret.mean(axis=0), regret.std(axis=0, ddof=1) / np.sqrt(REPEATS)
    print(f"{name}: {mean[-1]:.0f} +- {error[-1]:.0f} clicks lost, at {pace:.2f} ms a round")
    ax.plot(rounds, mean, label=name)
    ax.fill_between(rounds, mean - 2 * error, mean + 2 * error, alpha=0.2)
ax.set(xlabel="Round", ylabel="Cumulative regret (clicks)", xlim=(0, ROUNDS), ylim=(0, None))
ax.set(title=f"Thompson sampling with {FEATURES} features: the mean of {REPEATS} runs, with two standard errors")
ax.legend()
fig.savefig("contextual_bandit.png", dpi=150)
