import functools
import gc
import os
from unittest import mock

import hypothesis
import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from support import SHARED, SMALL, easy_images, tiny, write_classes

import rdbp_jax
from rdbp_jax.runner import groups
from rdbp_jax.runner.recorder import Recorder
from rdbp_jax.workdir.checkpoints import _named

# The suite mostly waits for the compiler, and its programs are too small to repay tuning.
QUICK_COMPILING = (
    "--xla_backend_optimization_level=1",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
    # A later XLA has no such flag, and would abort.
    *["--xla_cpu_use_fusion_emitters=false"] * (jax.__version_info__ < (0, 11)),
)
# Commands that run in a process of their own get the original flags back, and so compile as
# users' commands do. The workers inherit this variable, and must not take our flags for the user's.
users_flags = os.environ.setdefault("USERS_XLA_FLAGS", os.environ.get("XLA_FLAGS", ""))
os.environ["XLA_FLAGS"] = " ".join([users_flags, *QUICK_COMPILING])
# Tracing makes millions of objects that JAX's caches keep, and each collection walks them all.
gc.set_threshold(100_000)

# As the runner does. A GPU would otherwise compare TF32 products with float32 tolerances.
jax.config.update("jax_default_matmul_precision", "float32")

hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    # The workers of one session share their compiled programs.
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["XDG_CACHE_HOME"] = str(shared / "cache")
    os.environ["TFDS_DATA_DIR"] = str(tmp_path_factory.mktemp("tfds"))


@pytest.fixture(scope="session", autouse=True)
def blank_closing_plot():
    """Hundreds of runs would each draw it. Those in a process of their own still do."""
    with mock.patch("rdbp_jax.report.closing.score_curves", lambda *_: Figure(figsize=(0.1, 0.1))):
        yield


@pytest.fixture(scope="session", autouse=True)
def no_repeated_waiting():
    """No test cuts the power, and `tiny` reads nothing that its source does not show."""
    trace_of = groups._trace_of
    remembered = functools.cache(trace_of)

    def quick_trace_of(group):
        return (remembered if group.config.recipe is tiny else trace_of)(group)

    with (
        mock.patch("os.fsync", lambda _: None),
        mock.patch.object(groups, "_trace_of", quick_trace_of),
    ):
        yield


@pytest.fixture
def strict_ranks():
    with jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture(scope="session")
def easy_data(tmp_path_factory):
    return write_classes(tmp_path_factory.mktemp("easy"), easy_images())


@pytest.fixture
def small_run(easy_data, tmp_path):
    """`run` on one small protocol, so that the tests share its compilations."""
    return functools.partial(
        rdbp_jax.run, data=easy_data, workdir=tmp_path / "work", quiet=True, **SMALL
    )


@pytest.fixture(scope="session")
def published():
    path = SHARED / "reference" / "four_steps.npz"
    if not path.exists():
        pytest.skip("needs the published code's numbers in ../shared/reference")
    return dict(np.load(path))


@pytest.fixture
def compilations():
    """Grows by one with each program that XLA compiles."""
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def first_arrays(monkeypatch):
    """By folder, the state that each run starts from, named as a checkpoint would name it."""
    found, resume = {}, Recorder.resume

    def watched(self, say):
        state = resume(self, say)
        if state is not None and not state.tasks:
            found[self.folder] = _named(state.tree)
        return state

    monkeypatch.setattr(Recorder, "resume", watched)
    return found
