"""E: learn 1,000 tasks of 100 rows and 10 features.

The peer is SMC with 256 particles, with the task loss and the averaged predictions in NumPy. The mean loss is then set
against that of the same within-task learner given the true index, which the posterior must cover.
"""

import numpy as np

from benchmarks.measure import Peer, Run, Settings, Side, compare, compilation, timed
from benchmarks.peers import single_index
from benchmarks.rows import Row, Target
from benchmarks.stream import Stream, learn, learning_run, learning_side, simulate, within_task


def learning(settings: Settings):
    tasks = settings.size(1000, 100)
    stream = simulate(tasks, 100, 10)

    def run_numpy(seed: int) -> Run:
        seconds, (cloud, loss) = timed(single_index.learn, stream, seed)
        return learning_run(stream, seconds, cloud, loss)

    ours, small = learning_side(stream), simulate(3, 100, 10)
    if not settings.peers:
        yield from compare("learn the stream", "s", ours, [], settings)
        return
    numpy = Side("SMC with a NumPy loss", run_numpy, compilation(lambda: single_index.learn(small, 0)))
    yield from compare("learn the stream", "s", ours, [Peer([numpy], Target(15, 50))], settings)
    for dim in (10, 50):
        yield _loss_row(simulate(tasks, 100, dim))


def _loss_row(stream: Stream) -> Row:
    """One run is enough: a mean over so many rows hardly depends on the seed, and not at all on the machine."""
    links = within_task()
    oracle = float(np.mean([(links.run(X @ stream.theta, y) - y) ** 2 for X, y in stream.tasks]))
    learner, loss = learn(stream, 0)
    label = f"mean loss, d = {len(stream.theta)}"
    gap = stream.truth_gap(learner.cloud)
    return Row(label, "the true index", "loss", [loss], [oracle], gap, Target(1.01, at_most=True))
