"""On worker processes of a real cluster on loopback."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

import ewa
from ewa import EWALL, Chebyshev, GaussianEWA, SingleIndexRegressor
from samplers import GibbsPosterior, L1Ball, L1Sphere, QuadraticLoss
from tests.conftest import ROOT

pytestmark = pytest.mark.slow
distributed = pytest.importorskip("distributed")
TASKS = ewa.simulate(24, 40, 3, rng=0)[1]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def learner(client=None):
    links = GaussianEWA(Chebyshev(2), scale=1.0, zeta=5.0)
    return EWALL(L1Sphere(3), links, eta=200.0, task_loss="mix", rng=0, client=client)


def assert_agree(ours, alone):
    assert np.all(np.abs(ours.mean() - alone.mean()) < 0.5 * alone.std())
    np.testing.assert_allclose(ours.std(), alone.std(), rtol=0.3)


def pieces_held(client):
    return [len(keys) for keys in client.has_what().values()]


def test_ewall_agrees_with_one_machine_and_survives_the_loss_of_a_worker(client):
    spread, alone = learner(client), learner()
    for k, task in enumerate(TASKS):
        if k == 8:
            spread.posterior.loss.evaluate_many(alone.cloud.values)
            assert min(pieces_held(client)) > 0
            os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
        spread.learn_task(*task)
        alone.learn_task(*task)
    assert_agree(spread.cloud, alone.cloud)
    points = alone.cloud.values
    np.testing.assert_allclose(*(one.posterior.loss.evaluate_many(points) for one in (spread, alone)), rtol=1e-12)


def test_a_worker_lost_in_the_middle_of_moves(client):
    client.wait_for_workers(2, 120)
    spread = learner(client)
    for task in TASKS[:6]:
        spread.learn_task(*task)
    loss, points = spread.posterior.loss, spread.cloud.values
    killer = threading.Timer(0.2, os.kill, (next(iter(client.run(os.getpid).values())), signal.SIGKILL))
    killer.start()
    while killer.is_alive():
        np.testing.assert_allclose(loss.evaluate_many(points), loss.statistics(points), rtol=1e-12)
    np.testing.assert_allclose(loss.evaluate_many(points), loss.statistics(points), rtol=1e-12)


def test_the_estimator_and_the_command(client, command, tmp_path, monkeypatch):
    client.wait_for_workers(2, 120)
    X, y = (np.concatenate(part) for part in zip(*TASKS[:2], strict=True))
    sent = []
    scatter = client.scatter
    monkeypatch.setattr(client, "scatter", lambda pieces, **options: sent.append(pieces) or scatter(pieces, **options))
    spread, alone = (
        SingleIndexRegressor(structure="single", random_state=0, client=c).fit(X, y, tasks=np.arange(80) // 40)
        for c in (client, None)
    )
    assert np.all(np.abs(spread.index_ - alone.index_) < 0.5 * alone.index_std_)
    np.testing.assert_allclose(spread.index_std_, alone.index_std_, rtol=0.3)
    assert sent
    spread.save(tmp_path / "model.ewa")
    result = command("ewa", "diagnose", tmp_path / "model.ewa", "--scheduler", client.scheduler.address)
    assert "ESS" in result.stdout


def manual_commands():
    """Those under "Many machines", with a free port, as arguments of the interpreter."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    block = re.search(r"## Many machines.*?```sh\n(.*?)```", (ROOT / "docs" / "paper.md").read_text(), re.DOTALL)[1]
    return [["-m", *shlex.split(line)] for line in block.replace("8786", str(port)).splitlines()]


def test_the_commands_of_the_manual_in_processes_of_their_own(run_python, tmp_path):
    scheduler, workers, *commands = manual_commands()
    assert [command[1:3] for command in commands] == [["ewa", "run"], ["ewa", "diagnose"]]
    X, y = (np.concatenate(part) for part in zip(*TASKS[:4], strict=True))
    table = pd.DataFrame(X, columns=list("abc")).assign(shop=np.arange(len(y)) // 40, sales=y)
    table.to_csv(tmp_path / "shops.csv", index=False)
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    with ExitStack() as stack:
        for arguments in (scheduler, workers):
            process = stack.enter_context(subprocess.Popen([sys.executable, *arguments], cwd=tmp_path, env=environment))
            stack.callback(process.terminate)
        observer = stack.enter_context(distributed.Client(workers[3], timeout=120, set_as_default=False))
        observer.wait_for_workers(2, 120)

        def tasks_run():
            counts = observer.run(lambda dask_worker: dask_worker.state.executed_count)
            return np.array([counts[address] for address in sorted(counts)])

        run_python(*commands[0], cwd=tmp_path)
        by_run = tasks_run()
        assert by_run.min() > 0
        assert "ESS" in run_python(*commands[1], cwd=tmp_path)
        assert (tasks_run() - by_run).sum() >= 4  # one for each chain
    assert len(pd.read_csv(tmp_path / "results" / "predictions.csv")) == len(y)


def test_chains_on_workers_have_the_same_law_and_repeat(client):
    posterior = GibbsPosterior(L1Ball(2), QuadraticLoss(np.eye(2), [0.3, 0.1]), 9.0)
    for method in ("auto", "metropolis"):
        here, there, again = (posterior.sample(2000, method=method, rng=0, client=c) for c in (None, client, client))
        np.testing.assert_array_equal(there.values, again.values)
        np.testing.assert_allclose([there.mean(), there.std()], [here.mean(), here.std()], atol=0.03)
        assert there.extend(100).diagnose().converged


def test_the_only_worker_may_restart_and_none_at_all_is_said(monkeypatch):
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        spread = learner(client)
        for task in TASKS[:4]:
            spread.learn_task(*task)
        loss, points = spread.posterior.loss, spread.cloud.values
        os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
        with pytest.warns(UserWarning, match="waiting up to 60 s"):
            np.testing.assert_allclose(loss.evaluate_many(points), loss.statistics(points), rtol=1e-12)
        cluster.scale(0)
        while client.nthreads():
            time.sleep(0.1)
        monkeypatch.setattr("samplers.cluster.WORKER_WAIT", 0.5)
        for action in (lambda: loss.evaluate_many(points), lambda: learner().posterior.sample(10, client=client)):
            with (
                pytest.warns(UserWarning, match="no workers"),
                pytest.raises(ConnectionError, match="no worker joined"),
            ):
                action()


def test_a_scheduler_without_the_package_gets_one_message():
    class Bare:
        def nthreads(self):
            return {"worker": 1}

        def run_on_scheduler(self, function):
            return False

        def run(self, function, **options):
            return {"worker": function()}

    with pytest.raises(ConnectionError, match="scheduler cannot import ewa-engine"):
        GibbsPosterior(L1Ball(2), QuadraticLoss(np.eye(2), [0.3, 0.1])).sample(10, client=Bare())
