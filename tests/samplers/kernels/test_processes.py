"""What only a new process can show: imports, the disk cache, forks and other CPUs."""

import multiprocessing
import platform
import shutil
from pathlib import Path

import pytest

import samplers

COUNTS_COMPILATIONS = """
import numba, numpy as np
from numba.core import event
import ewa, samplers

@numba.njit(cache=True)
def loss(x):
    return abs(x[0] - {centre})

with event.install_recorder("numba:compile") as recorder:
    posterior = samplers.GibbsPosterior(samplers.L1Ball(2), loss, 50.0)
    mean = posterior.sample(200, method="metropolis", rng=0).values[..., 0].mean()
    links = ewa.GaussianEWA(ewa.Chebyshev(2), scale=1.0, zeta=2.0)
    learner = ewa.EWALL(samplers.L1Sphere(2), links, eta=50.0, task_loss="mix", rng=0)
    for X, y in ewa.simulate(3, 20, 2, rng=0)[1]:
        learner.learn_task(X, y)
print(round(mean, 1), sorted({{e.data["dispatcher"].py_func.__name__ for _, e in recorder.buffer}}))
"""

FORKS = """
import multiprocessing, numpy as np, samplers
from concurrent.futures import ThreadPoolExecutor

def fit(seed):
    loss = samplers.QuadraticLoss(np.eye(2), [0.3, 0.1])
    return samplers.GibbsPosterior(samplers.L1Ball(2), loss, 9.0).sample(rng=seed, threads=2).values

serial = [fit(0), fit(1)]
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(np.array_equal(pool.map_async(fit, [0, 1]).get(120), serial))
with ThreadPoolExecutor(2) as pool:
    print(np.array_equal(list(pool.map(fit, [0, 1])), serial))
"""


def test_importing_loads_nothing_heavy_and_compiles_nothing(run_python):
    heavy = "arviz emcee matplotlib dask pandas sklearn xarray rich ewa scipy.stats scipy.optimize"
    script = f"""
import sys
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    import samplers
print([name for name in {heavy.split()} if name in sys.modules], recorder.buffer)
"""
    assert run_python("-c", script) == "[] []"


def test_a_second_process_compiles_nothing_but_a_changed_loss(run_python, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(COUNTS_COMPILATIONS.format(centre=0.3))
    run_python(script)
    assert run_python(script) == "0.3 []"
    script.write_text(COUNTS_COMPILATIONS.format(centre=-0.4))
    assert run_python(script) == "-0.4 ['loss']"


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_forked_children_and_threads_give_the_serial_result(run_python):
    assert run_python("-c", FORKS).split() == ["True", "True"]


@pytest.mark.slow
def test_works_where_no_cache_can_be_written(run_python, tmp_path):
    # Files stand where the folders would go, which stops even a user whom permissions do not bind.
    package = shutil.copytree(
        Path(samplers.__file__).parent, tmp_path / "samplers", ignore=shutil.ignore_patterns("__pycache__")
    )
    for source in package.rglob("__init__.py"):
        (source.parent / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    script = "import samplers; print(samplers.Loss('squared')(3, 1), samplers.__file__)"
    printed = run_python("-c", script, cwd=tmp_path, HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR=None)
    assert printed == f"4.0 {package / '__init__.py'}"
    assert not list(tmp_path.rglob("*.nbc"))


def has_avx2():
    from llvmlite import binding

    return platform.machine() in ("x86_64", "AMD64") and binding.get_host_cpu_features().get("avx2")


@pytest.mark.slow
@pytest.mark.skipif(not has_avx2(), reason="needs a CPU with AVX2")
def test_kernels_without_avx512(run_python):
    tests = [
        "tests/samplers/kernels/test_lanes.py",
        "tests/samplers/kernels/test_random.py",
        "tests/ewa/links/test_task_losses.py::test_task_losses[Chebyshev(2)-mix-float32]",
        "tests/ewa/links/test_task_losses.py::test_task_losses[Chebyshev(2)-prequential-float32]",
    ]
    cpu = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    assert " passed" in run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, **cpu)
