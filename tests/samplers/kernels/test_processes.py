"""What only a new process can show: imports, the disk cache, forks and other CPUs."""

import multiprocessing
import platform
import shutil
from pathlib import Path

import numpy as np
import pytest

import samplers
from samplers._numba.jit import kernel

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

CLOSURES = """
import numba, numpy as np
from samplers.calls.function import FunctionLoss

def with_slope(slope):
    return numba.njit(cache=True)(lambda x: 1.0 + slope * x[0])

points = np.linspace(0, 1, 32)[:, None]  # all slopes agree at the first, where the vectorised code is checked
print([np.allclose(FunctionLoss(with_slope(k)).evaluate_many(points), 1 + k * points[:, 0]) for k in (2.0, 3.0)])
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


@pytest.mark.slow
def test_a_second_process_compiles_nothing_but_a_changed_loss(run_python, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(COUNTS_COMPILATIONS.format(centre=0.3))
    run_python(script)
    assert run_python(script) == "0.3 []"
    script.write_text(COUNTS_COMPILATIONS.format(centre=-0.4))
    assert run_python(script) == "-0.4 ['<lambda>', 'loss']"  # the first calls it, vectorised


@pytest.mark.slow
def test_cached_closures_keep_their_own_vectorised_code(run_python, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(CLOSURES)
    assert run_python(script) == run_python(script) == "[True, True]"


@pytest.mark.slow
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
        "tests/ewa/paper/test_task_losses.py::test_task_losses[Chebyshev(2)-mix-float32]",
        "tests/ewa/paper/test_task_losses.py::test_task_losses[Chebyshev(2)-prequential-float32]",
    ]
    cpu = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    assert " passed" in run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, **cpu)


@pytest.mark.slow
def test_code_that_changes_after_its_import_is_not_cached_as_the_new_code(run_python, tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    source = (
        shutil.copytree(Path(samplers.__file__).parent, tmp_path / "samplers", ignore=ignored) / "losses/built_in.py"
    )
    call = "print(samplers.Loss('squared')(3, 1))"
    edit = f"path = pathlib.Path({str(source)!r}); path.write_text(path.read_text().replace('error * error', 'error'))"
    assert run_python("-c", f"import pathlib, samplers; {edit}; {call}", cwd=tmp_path, NUMBA_CACHE_DIR=None) == "4.0"
    assert run_python("-c", f"import samplers; {call}", cwd=tmp_path, NUMBA_CACHE_DIR=None) == "2.0"


PARALLEL = """
import numba, numpy as np, samplers

@numba.njit(parallel=True)
def squares(x):
    total = 0.0
    for i in numba.prange(2000):
        total += (x[0] - 0.3) ** 2 / 2000
    return total

for loss in (squares, numba.njit(lambda x: squares(x))):
    posterior = samplers.GibbsPosterior(samplers.L1Ball(2), loss, 500.0)
    print(posterior.sample(200, rng=0, threads=2).values[..., 0].mean().round(1))
    print(posterior.sample_smc(rng=0).mean()[0].round(1))
"""


@pytest.mark.slow
def test_a_parallel_loss_runs_under_the_workqueue_layer(run_python):
    assert run_python("-c", PARALLEL, NUMBA_THREADING_LAYER="workqueue").split() == ["0.3"] * 4


def test_a_kernel_may_not_hand_an_array_to_python():
    def function(x) -> tuple[float, np.ndarray]:
        return 0.0, x

    with pytest.raises(TypeError, match="return numbers at most"):
        kernel(function)
