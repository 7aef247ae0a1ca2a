"""The test of Alquier and Biau (2013): 100 rows to fit and 100 to test, and the median error of 20 repeats.

x is uniform on [-1, 1]^p, z = (x_1 + x_2)/2, and the noise has a standard deviation of 0.2.
"""

import numpy as np

from ewa import SingleIndexRegressor

_LINKS = {"2z": (lambda z: 2 * z, 0.053), "2z^2 + z": (lambda z: 2 * z**2 + z, 0.047)}  # with the published errors


def run() -> None:
    print("\n| p | y | ours | published |")
    for p in (10, 50):
        for name, (link, published) in _LINKS.items():
            print(f"| {p} | {name} | {np.median([_error(link, p, seed) for seed in range(20)]):.4f} | {published} |")


def _error(link, p: int, seed: int) -> float:
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (200, p))
    y = link(X[:, :2].mean(axis=1)) + 0.2 * rng.normal(size=200)
    model = SingleIndexRegressor(random_state=seed).fit(X[:100], y[:100])
    return np.mean((model.predict(X[100:]) - y[100:]) ** 2)
