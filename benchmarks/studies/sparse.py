"""The test of Alquier and Biau (2013): 100 rows to fit and 100 to test, and the median error of 20 repeats.

x is uniform on [-1, 1]^p, z = (x_1 + x_2)/2, and the noise has a standard deviation of 0.2.
"""

import numpy as np

from ewa import SingleIndexRegressor

_LINKS = {"2z": (lambda z: 2 * z, 0.053), "2z^2 + z": (lambda z: 2 * z**2 + z, 0.047)}  # with the published errors


def run() -> None:
    print("\n| p | y | ours | published | ours from 40 rows | from 60 |")
    for p in (10, 50):
        for name, (link, published) in _LINKS.items():
            errors = [np.median([_error(link, p, rows, seed) for seed in range(20)]) for rows in (100, 40, 60)]
            print(f"| {p} | {name} | {errors[0]:.4f} | {published} | {errors[1]:.4f} | {errors[2]:.4f} |")


def _error(link, p: int, rows: int, seed: int) -> float:
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (200, p))
    y = link(X[:, :2].mean(axis=1)) + 0.2 * rng.normal(size=200)
    model = SingleIndexRegressor(random_state=seed).fit(X[:rows], y[:rows])
    return np.mean((model.predict(X[100:]) - y[100:]) ** 2)
