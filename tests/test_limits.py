"""A container's or a cluster job's limits, on a made-up tree of control groups."""

import os

import jax
import pytest
from support import tiny

from rdbp_jax.runner import memory
from rdbp_jax.runner.scheduler import Placement

proclimits = pytest.importorskip("proclimits")

V1 = {
    "memory/job/memory.limit_in_bytes": 2**30,
    "memory/job/memory.usage_in_bytes": 0,
    "memory/job/memory.stat": "total_inactive_file 0",
    "memory/job/step/memory.limit_in_bytes": 2**63 - 4096,
    "memory/job/step/memory.usage_in_bytes": 0,
    "memory/job/step/memory.stat": "total_inactive_file 0",
    "cpu/job/cpu.cfs_quota_us": 50_000,
    "cpu/job/cpu.cfs_period_us": 100_000,
    "cpu/job/step/cpu.cfs_quota_us": -1,
    "cpu/job/step/cpu.cfs_period_us": 100_000,
}
V2 = {
    "all/job/memory.max": 2**30,
    "all/job/memory.current": 0,
    "all/job/memory.stat": "inactive_file 0",
    "all/job/cpu.max": "50000 100000",
    "all/job/step/memory.max": "max",
    "all/job/step/cpu.max": "max 100000",
}


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("files", "groups", "mounts"),
    [
        (V1, ["4:memory", "1:cpu"], ["memory rw - cgroup x memory", "cpu rw - cgroup x cpu"]),
        (V2, ["0:"], ["all rw - cgroup2 x rw"]),
    ],
    ids=["v1", "v2"],
)
def test_the_limits_of_an_enclosing_group_hold(
    files, groups, mounts, tmp_path, monkeypatch, request
):
    own = {
        "cgroup": "\n".join(f"{group}:/job/step" for group in groups),
        "mountinfo": "\n".join(f"1 1 0:1 / {tmp_path}/{mount}" for mount in mounts),
    }
    for name, content in (files | own).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    for name in own:
        monkeypatch.setattr(proclimits._cgroup, f"_PROC_SELF_{name.upper()}", tmp_path / name)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    proclimits.clear_cache()
    request.addfinalizer(proclimits.clear_cache)

    assert (memory.host_bytes(), Placement.for_default_device().workers) == (2**30, 1)


def test_lapack_has_one_thread_while_runs_train_and_its_own_number_after(small_run):
    pools = pytest.importorskip("threadpoolctl")

    def threads():
        return {
            pool["num_threads"] for pool in pools.threadpool_info() if pool["user_api"] == "blas"
        }

    seen = []
    with pools.threadpool_limits(2, "blas"):
        small_run(tiny, callback=lambda _: seen.append(threads()))
        assert seen[0] == {1} and 2 in threads()
