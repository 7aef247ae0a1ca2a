import datetime
import errno
import io
import json
import os
import zipfile

import numpy as np
import pytest

import ewa
from ewa import EWALL, BallEWA, Chebyshev, GaussianEWA, OnlineGradient, SingleIndexClassifier, SingleIndexRegressor
from samplers import L1Ball, L1Sphere, SparseL1Sphere
from tests.ewa.paper.test_ewall import RunningSlope

TASKS = ewa.simulate(6, 30, 3, rng=0)[1]
LINKS = GaussianEWA(Chebyshev(2), scale=1.0, zeta=5.0)
MODELS = {
    "regressor": lambda: SingleIndexRegressor(random_state=0),
    "forgetful": lambda: SingleIndexRegressor(random_state=0, half_life=8),
    "classifier": lambda: SingleIndexClassifier(random_state=0),
    "mix": lambda: EWALL(L1Sphere(3), LINKS, eta=150.0, task_loss="mix", predict="average", rng=0),
    "sparse": lambda: EWALL(SparseL1Sphere(3), OnlineGradient(Chebyshev(2), radius=3, step=0.1), eta=150.0, rng=0),
    "ball": lambda: EWALL(
        L1Ball(3), BallEWA(Chebyshev(2), radius=3, zeta=0.1, particles=32), eta=9.0, particles=16, rng=0
    ),
}


def learn(model, first, end):
    """The predictions for these tasks."""
    found = []
    for k, (X, y) in list(enumerate(TASKS))[first:end]:
        label = {} if isinstance(model, EWALL) else {"task": ("shop", k % 4)}
        found += model.learn_task(
            X, y > y.mean() if isinstance(model, SingleIndexClassifier) else y, **label
        ).predictions.tolist()
    return found


@pytest.fixture
def saved(tmp_path):
    learn(model := MODELS["regressor"](), 0, 1)
    model.save(tmp_path / "model.ewa")
    return model, tmp_path / "model.ewa"


@pytest.mark.slow
def test_a_new_process_goes_on_with_the_same_bits(tmp_path, run_python):
    expected = {}
    for name, make in MODELS.items():
        learn(model := make(), 0, 3)
        model.save(tmp_path / name)
        expected[name] = learn(make(), 0, 6)[90:]
    script = f"""
import ewa, json, pathlib
from tests.ewa.storage.test_saving import learn
print(json.dumps({{path.name: learn(ewa.load(path), 3, 6) for path in pathlib.Path({str(tmp_path)!r}).iterdir()}}))
"""
    assert json.loads(run_python("-c", script)) == expected


def test_your_own_parts_are_asked_for(tmp_path):
    def loss(prediction, y):
        return abs(prediction - y)

    dictionary, other = [np.cos, np.sin], RunningSlope()
    model = EWALL(L1Sphere(3), OnlineGradient(dictionary, radius=2, step=0.1, loss=loss), eta=5.0, particles=16, rng=0)
    model.learn_task(*TASKS[0], within_task=other)
    model.save(tmp_path / "m")
    parts = {"loss": loss, "dictionary": dictionary, "within_task": other}
    for role in parts:
        with pytest.raises(ValueError, match=f"your own {role}.*pass {role}="):
            ewa.load(tmp_path / "m", **parts | {role: None})
    assert learn(ewa.load(tmp_path / "m", **parts), 1, 3) == learn(model, 1, 3)


def test_labels_keep_their_types(tmp_path):
    labels = ["1", 1, 1.5, None, ("a", 2), datetime.date(2024, 1, 31), "\ud800\n"]
    model = SingleIndexRegressor(random_state=0).fit(TASKS[0][0][:7], TASKS[0][1][:7], tasks=labels)
    model.save(tmp_path / "m")
    assert ewa.load(tmp_path / "m").tasks_ == labels


def test_the_file_holds_json_and_plain_arrays(saved):
    with zipfile.ZipFile(saved[1]) as archive:
        assert json.loads(archive.read("model.json"))["format"] == 4
        arrays = [np.load(io.BytesIO(archive.read(name)), allow_pickle=False) for name in archive.namelist()[1:]]
    assert any(np.array_equal(array, TASKS[0][0]) for array in arrays)


def test_damaged_and_newer_files(saved):
    content = saved[1].read_bytes()
    flipped = content.replace(TASKS[0][0][0].tobytes(), bytes(24))
    for damaged in (b"", b"a,b\n1,2\n", content[: len(content) // 2], flipped):
        saved[1].write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            ewa.load(saved[1])
    with zipfile.ZipFile(saved[1], "w") as archive:
        archive.writestr("model.json", '{"format": 5}')
    with pytest.raises(ValueError, match=r"newer.*Upgrade"):
        ewa.load(saved[1])


def test_a_full_disk_leaves_the_last_model(saved, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (model, path), before = saved, saved[1].read_bytes()
    learn(model, 1, 2)
    monkeypatch.setattr(np, "save", full)
    with pytest.raises(OSError, match="space"):
        model.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.slow
def test_a_kill_leaves_the_last_model(saved, run_python):
    before = saved[1].read_bytes()
    script = """
import ewa, numpy, os, sys
numpy.save = lambda *arguments, **options: os._exit(0)
ewa.load(sys.argv[1]).save(sys.argv[1])
print("saved")
"""
    assert run_python("-c", script, saved[1]) == ""
    assert saved[1].read_bytes() == before
