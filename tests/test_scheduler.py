import collections

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import short, tiny

from rdbp_jax.runner.configs import find_config
from rdbp_jax.runner.plan import make_grid
from rdbp_jax.runner.scheduler import CHUNK_SECONDS, COHORT, Placement, Scheduler


def runs(count):
    return make_grid([find_config(tiny)], short(), range(count), {}, {}).runs(short())


def jobs(done, tasks, placement, seconds_a_task):
    scheduler, waiting = Scheduler(done, tasks, placement), collections.deque()
    while job := scheduler.next_job():
        yield job
        waiting.append(job)
        if len(waiting) > placement.workers:
            oldest = waiting.popleft()
            scheduler.finished(oldest, seconds_a_task * len(oldest.tasks))


@given(
    starts=st.lists(st.integers(0, 30), min_size=1, max_size=9),
    workers=st.integers(1, 4),
    batch=st.integers(1, 5),
    devices=st.integers(1, 4),
    seconds=st.floats(0.01, 100),
)
def test_every_task_is_handed_out_once_and_in_order(starts, workers, batch, devices, seconds):
    done = dict(zip(runs(len(starts)), starts, strict=True))
    for job in jobs(dict(done), 30, Placement(workers, batch, devices), seconds):
        assert job.spread.each <= batch and job.spread.devices <= devices
        assert len(job.runs) <= len(job.padded) == job.spread.runs
        assert len(job.tasks) == 1 or len(job.tasks) * seconds <= CHUNK_SECONDS * 1.001
        for run in job.runs:
            assert done[run] == job.tasks.start
            done[run] = job.tasks.stop
    assert set(done.values()) == {30}


def test_five_seeds_take_turns_on_two_cores():
    order = [job.runs[0].seed for job in jobs(dict.fromkeys(runs(5), 0), 4, Placement(2, 1), 60)]
    assert order == [0, 1, 2, 3, 4] * 4


def test_runs_that_are_behind_catch_up_and_join_the_batch():
    done = dict(zip(runs(4), [7, 7, 2, 2], strict=True))
    sizes = {job.tasks.start: len(job.runs) for job in jobs(done, 40, Placement(1, 40), 0.1)}
    assert all(size == (4 if first >= 7 else 2) for first, size in sizes.items())


def test_each_core_vmaps_its_own_share_and_an_interruption_keeps_the_size():
    asked, placement = runs(9), Placement(2, 256)
    teams = {job.runs for job in jobs(dict.fromkeys(asked, 0), 40, placement, 0.3)}
    assert teams == {tuple(asked[:5]), tuple(asked[5:])}
    assert Scheduler({asked[0]: 3}, 40, placement, asked).next_job().spread.runs == 5


@pytest.mark.parametrize("placement", [Placement(2, 1), Placement(1, 40)])
def test_only_a_cohort_of_very_many_runs_is_under_way_and_every_batch_is_full(placement):
    under_way, most = set(), 0
    for job in jobs(dict.fromkeys(runs(1000), 0), 3, placement, 60):
        assert job.runs == job.padded
        under_way = under_way - {*job.runs} if job.tasks.stop == 3 else under_way | {*job.runs}
        most = max(most, len(under_way))
    assert COHORT <= most <= COHORT + 40 and not under_way
