"""Learn three directions among 50 features that a stream of tasks shares, each task with its own three curves.

Task t has y = h_t1(a . x) + h_t2(b . x) + h_t3(c . x) + noise. No task has rows enough to find a, b and c alone, and
one index cannot stand for all three. `Indices(3)` carries a law over the three from task to task.
"""

import matplotlib.pyplot as plt
import numpy as np

import ewa
from samplers import L1Sphere, Product

TASKS, ROWS, FEATURES, NOISE = 80, 80, 50, 0.3

rng, truth = np.random.default_rng(0), np.zeros((3, FEATURES))
truth[0, 4:8], truth[1, 20:24], truth[2, 38:42] = 0.25, [0.25, -0.25, 0.25, -0.25], [0.1, 0.4, 0.4, 0.1]
tasks = []
for _ in range(TASKS):
    X = rng.uniform(-1, 1, (ROWS, FEATURES))
    z = X @ truth.T
    tasks.append((X, z @ rng.normal(0, 2, 3) + (2 * z**2 - 1) @ rng.normal(0, 1, 3) + rng.normal(0, NOISE, ROWS)))

links = ewa.GaussianEWA(ewa.Chebyshev(3), scale=[1.0, 2.0, 1.0], zeta=1 / (2 * NOISE**2))
settings = {"eta": ROWS * links.zeta, "task_loss": "mix", "predict": "average", "rng": 0}
prior = Product(a=L1Sphere(FEATURES), b=L1Sphere(FEATURES), c=L1Sphere(FEATURES))
learners = {
    "three indices": ewa.EWALL(prior, links, representation=ewa.Indices(3), **settings),
    "one index": ewa.EWALL(L1Sphere(FEATURES), links, **settings),
}
losses = {name: np.array([learner.learn_task(X, y).loss for X, y in tasks]) for name, learner in learners.items()}
for name, loss in losses.items():
    print(f"Mean loss of the last 20 tasks with {name}: {loss[-20:].mean():.3f}")

fig, axes = plt.subplot_mosaic([["indices", "indices"], ["losses", "links"]], figsize=(10, 6.5), layout="constrained")
ewa.plots.shared_indices(learners["three indices"], ax=axes["indices"]).set_title("The learned indices")
ewa.plots.task_links(learners["three indices"], *tasks[-1], ax=axes["links"]).set_title("The last task's links")
for name, loss in losses.items():
    axes["losses"].semilogy(np.arange(1, TASKS + 1), loss, ".-", linewidth=1, label=name)
axes["losses"].axhline(NOISE**2, color="grey", linestyle=":", label="noise variance")
axes["losses"].set(xlabel="task", ylabel="mean squared error", title="Each row is predicted before its y")
axes["losses"].legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3, frameon=False)
fig.savefig("shared_representation.png", dpi=150)
