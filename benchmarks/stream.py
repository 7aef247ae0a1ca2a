"""The simulated stream's learner, which several workloads share. It is exact Bayes for `ewa.simulate`."""

from functools import cache
from typing import NamedTuple

import numpy as np

import ewa
from benchmarks.agreement import Estimate, folded, of_particles
from benchmarks.measure import Run, Side, compilation, timed
from samplers import L1Sphere

SIZE, ZETA, PARTICLES = 8, 1 / 0.18, 256
SCALE = 1 / np.arange(1, SIZE + 1)


class Stream(NamedTuple):
    theta: np.ndarray
    tasks: list[tuple[np.ndarray, np.ndarray]]

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """X (tasks, rows, dim) and y (tasks, rows)."""
        return tuple(map(np.array, zip(*self.tasks, strict=True)))

    def estimate(self, cloud) -> Estimate:
        return of_particles(folded(cloud.values, self.theta), cloud.weights)

    def truth_gap(self, cloud) -> float:
        """How far the true index is from the posterior mean, in posterior standard deviations."""
        mean, spread = self.estimate(cloud).values.reshape(2, -1)
        return float(np.max(np.abs(mean - self.theta) / spread))


def simulate(tasks: int, rows: int, dim: int) -> Stream:
    return Stream(*ewa.simulate(tasks, rows, dim, rng=0))


def within_task():
    return ewa.GaussianEWA(ewa.Chebyshev(SIZE), scale=SCALE, zeta=ZETA)


def learn(stream: Stream, seed: int, threads: int = 1):
    """The learner after the whole stream, and its mean loss."""
    rows, dim = stream.tasks[0][0].shape
    options = {"task_loss": "mix", "predict": "average", "particles": PARTICLES, "rng": seed, "threads": threads}
    learner = ewa.EWALL(L1Sphere(dim), within_task(), eta=ZETA * rows, **options)
    return learner, float(np.mean([learner.learn_task(X, y).loss for X, y in stream.tasks]))


@cache
def compile_learner() -> float:
    stream = simulate(10, 100, 10)
    X, y = stream.tasks[0]
    stream.tasks.append((0 * X, y + 1e4))  # too large for float32, so the float64 kernels are compiled too
    return compilation(lambda: learn(stream, 0))


def learning_side(stream: Stream, threads: int = 1, name: str = "ours") -> Side:
    """The seconds that EWALL takes over the stream."""

    def run(seed: int) -> Run:
        seconds, (learner, loss) = timed(learn, stream, seed, threads)
        return learning_run(stream, seconds, learner.cloud, loss)

    return Side(name, run, compile_learner())


def learning_run(stream: Stream, seconds: float, cloud, loss: float) -> Run:
    """Two learners must agree on the last posterior, and on the mean loss of their predictions."""
    values, errors = stream.estimate(cloud)
    loss_error = 0.1 * loss / len(stream.tasks)  # nearly all of it arises in the first tasks, while pi_t is wide
    return Run(seconds, Estimate(np.append(values, loss), np.append(errors, loss_error)))
