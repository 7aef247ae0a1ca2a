"""A short stream, and the user's own parts, for the tests of DCML as a whole."""

import numpy as np

from dcml_bridge import BOCPD, DCML


def tasks(loss="squared", count=12):
    rng = np.random.default_rng(0)
    found = []
    for t in range(count):
        X = rng.normal(size=(10, 3))
        y = (-1) ** (t // 4) * X @ [2.0, -1.0, 1.0] + 0.3 * rng.normal(size=10)
        labels = {"logistic": np.sign(y), "softmax": np.digitize(y, [-1, 1])}
        found.append((X, labels.get(loss, y)))
    return found


def default(base, kind=DCML):
    return kind(base, rng=0)


def poster(base, kind=DCML, detector="bocpd"):
    return kind.from_paper(base, lipschitz=2, growth=2, diameter=5, rho=0.5, detector=detector, rng=0)


def outcome(meta, stream):
    """Every number that the model shows as it learns the stream."""
    numbers = []
    for X, y in stream:
        step = meta.learn_task(X, y)
        numbers += [*step.weights.flat, *step.phi.flat, step.cost, step.hopped, step.strength, step.rate, step.gamma]
    return [*numbers, *meta.phi.flat, meta.beta, meta.tasks_seen]


class Ridge:
    def learn(self, X, y, phi, strength, rng):
        return phi + np.linalg.solve(X.T @ X + len(X) / (2 * strength) * np.eye(len(phi)), X.T @ (y - X @ phi))

    def constants(self, rows, weights, lipschitz, growth):
        return 0.7, 0.1


class Counting:
    """A detector that changes its state in place, and whose state is no plain tree."""

    def detect(self, state, task, weights):
        state = state or {0: [], "$inner": (None,)}
        state[0].append(weights)
        changed, inner = BOCPD().detect(state["$inner"][0], task, weights)
        state["$inner"] = (inner,)
        return changed or len(state[0]) % 5 == 0, state


def log_cosh(prediction, y):
    return np.log(np.cosh(prediction - y))


def log_cosh_slope(prediction, y):
    return np.tanh(prediction - y)
