"""Learn many small regressions from an environment that shifts, by DCML and each task alone.

A task has fewer rows than weights, so alone it cannot be learned well. But its weights lie near the centre of the
current environment. DCML learns that centre from earlier tasks, and is never told when the environment changes.
A hop is a switch to another guess at the centre. Hops also come between shifts, so they are no test for one.
"""

import matplotlib.pyplot as plt
import numpy as np

from dcml_bridge import DCML, GibbsLearner

ROWS, FEATURES, STAY = 6, 10, 30
ENVIRONMENTS = "ABCAB"

rng = np.random.default_rng(0)
centres = {name: rng.normal(size=FEATURES) for name in "ABC"}
true_weights = np.repeat([centres[name] for name in ENVIRONMENTS], STAY, axis=0)
true_weights += 0.15 * rng.normal(size=true_weights.shape)
tasks = []
for weights in true_weights:
    X = rng.normal(size=(ROWS, FEATURES))
    tasks.append((X, X @ weights + 0.5 * rng.normal(size=ROWS)))

learners = {
    "DCML": DCML(GibbsLearner("squared"), rng=0),
    "each task alone": DCML(GibbsLearner("squared"), memory=0, rng=0),
}
steps = {name: [learner.learn_task(X, y) for X, y in tasks] for name, learner in learners.items()}

# With standard normal features, the excess risk on new rows is the squared distance to the true weights.
excess_risk = {name: ((true_weights - [step.weights for step in steps[name]]) ** 2).sum(axis=1) for name in steps}
hops = np.flatnonzero([step.hopped for step in steps["DCML"]])
shifts = STAY * np.arange(1, len(ENVIRONMENTS))

for name, risk in excess_risk.items():
    print(f"{name}: mean excess risk {risk.mean():.2f}")
print(f"The environment shifted at tasks {shifts.tolist()}, and DCML hopped at {hops.tolist()}")

fig, ax = plt.subplots(figsize=(9, 4.5), layout="constrained")
for name, risk in excess_risk.items():
    ax.plot(risk, ".-", linewidth=0.8, label=name)
ax.plot(hops, excess_risk["DCML"][hops], "o", color="black", fillstyle="none", markersize=9, label="DCML hops")
for shift in shifts:
    ax.axvline(shift - 0.5, color="grey", linestyle=":")
top = ax.secondary_xaxis("top")
top.set_xticks(STAY * (np.arange(len(ENVIRONMENTS)) + 0.5), list(ENVIRONMENTS))
top.tick_params(length=0)
top.set_xlabel("Environment")
ax.set(xlabel="Task", ylabel="Excess risk (log scale)", yscale="log", xlim=(-1, len(tasks)))
fig.legend(loc="outside lower center", ncols=3)
fig.savefig("dcml_shift.png", dpi=150)
