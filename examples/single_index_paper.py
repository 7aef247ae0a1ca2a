"""Learn one index from a stream of tasks, by Algorithm 1 of Mai, "On continual single index learning".

Task t has y = h_t(theta . x) + noise: its own link h_t, and an index theta that all tasks share. EWALL carries a law
pi_t over the index. As pi_t closes in on theta, its loss falls to that of a learner that is told theta, and has only
each task's link to learn. A learner that starts from the prior at every task shows what carrying pi_t is worth.
"""

import matplotlib.pyplot as plt
import numpy as np

import ewa
from samplers import L1Sphere

TASKS, ROWS, FEATURES, NOISE = 40, 40, 5, 0.3

theta, tasks = ewa.simulate(tasks=TASKS, rows=ROWS, features=FEATURES, noise=NOISE, rng=0)

# These rates make pi_t the Bayesian posterior. Those of the paper's theorems are far more cautious.
links = ewa.GaussianEWA(ewa.Chebyshev(8), scale=1 / np.arange(1, 9), zeta=1 / (2 * NOISE**2))


def new_learner():
    return ewa.EWALL(L1Sphere(FEATURES), links, eta=ROWS * links.zeta, task_loss="mix", predict="average", rng=0)


def band(cloud):
    """Return the 5%, 50% and 95% points of each coordinate."""
    # theta and -theta are one model, since a link can be mirrored, so turn each particle towards the truth.
    particles = cloud.values * np.sign(cloud.values @ theta)[:, None]
    return np.quantile(particles, [0.05, 0.5, 0.95], axis=0, weights=cloud.weights, method="inverted_cdf")


learner = new_learner()
bands, loss, told_loss, alone_loss = [band(learner.cloud)], [], [], []
for X, y in tasks:
    loss.append(np.mean((learner.learn_task(X, y).predictions - y) ** 2))
    told_loss.append(np.mean((links.run(X @ theta, y, rng=0) - y) ** 2))
    alone_loss.append(np.mean((new_learner().learn_task(X, y).predictions - y) ** 2))
    bands.append(band(learner.cloud))
lower, median, upper = np.stack(bands, axis=1)

index_error = np.abs(median - theta).sum(axis=1)
print(f"l1 error of the index: {index_error[0]:.2f} at first, {index_error[-1]:.3f} after {TASKS} tasks")
print(f"Mean loss: EWALL {np.mean(loss):.3f}, told the index {np.mean(told_loss):.3f}, alone {np.mean(alone_loss):.3f}")

fig, (left, right) = plt.subplots(1, 2, figsize=(10, 4.8), layout="constrained")
seen = np.arange(TASKS + 1)
for j in range(FEATURES):
    left.plot(seen, median[:, j], color=f"C{j}")
    left.fill_between(seen, lower[:, j], upper[:, j], color=f"C{j}", alpha=0.2, linewidth=0)
    left.axhline(theta[j], color=f"C{j}", linestyle="--", linewidth=1)
left.set(xlabel="Tasks learned", ylabel="Coordinates of the index", xlim=(0, TASKS))
left.set_title(r"$\pi_t$: medians and 90% bands; the truth is dashed")
right.plot(seen[1:], loss, "o-", markersize=4, label="EWALL")
right.plot(seen[1:], alone_loss, ".-", linewidth=1, label="each task alone, from the prior")
right.plot(seen[1:], told_loss, color="black", linewidth=1, label="told the index")
right.axhline(NOISE**2, color="grey", linestyle=":", label="noise variance")
right.set(xlabel="Task", ylabel="Mean squared error", title="Each row is predicted before its y", ylim=(0, None))
right.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2)
fig.savefig("single_index_paper.png", dpi=150)
