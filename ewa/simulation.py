"""A simulated stream of single-index tasks."""

import numpy as np

from ewa.paper.dictionaries import Chebyshev
from samplers import L1Sphere
from samplers.toolkit import Seed, as_count, as_generator, as_positive


def simulate(
    tasks: int, rows: int, features: int, *, noise: float = 0.3, rng: Seed = None
) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """Simulate a stream of single-index tasks that share one index.

    theta is uniform on the l1 sphere, x is uniform on [-1, 1]^features, and each task draws its own beta::

        y = sum_j beta_j T_{j-1}(theta . x) + N(0, noise^2),    beta_j ~ N(0, 1/j^2),    j = 1 .. 8

    Parameters
    ----------
    tasks : int
        The number of tasks.
    rows : int
        The number of rows in each task.
    features : int
        The dimension of x.
    noise : float
        The standard deviation of the noise in y.
    rng : int or numpy.random.Generator, optional
        The seed or generator.

    Returns
    -------
    theta : ndarray of shape (features,)
        The true index.
    tasks : list of tuple
        Each task's X (rows, features) and y (rows,).

    Examples
    --------
    >>> theta, tasks = simulate(tasks=5, rows=20, features=3, rng=0)
    >>> len(tasks), tasks[0][0].shape
    (5, (20, 3))
    """
    generator = as_generator(rng)
    noise = as_positive("noise", noise, zero=True)
    theta = L1Sphere(features).sample(rng=generator)
    dictionary = Chebyshev(8)
    stream = []
    for _ in range(as_count("tasks", tasks)):
        X = generator.uniform(-1, 1, (as_count("rows", rows), features))
        link = generator.normal(size=8) / np.arange(1, 9)
        stream.append((X, dictionary(X @ theta) @ link + noise * generator.normal(size=rows)))
    return theta, stream
