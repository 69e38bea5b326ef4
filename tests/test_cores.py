import os
import threading
from itertools import count, islice

import pytest

from spl_uad_hf import cores
from spl_uad_hf.cores import count_busy, count_cores, in_parallel, working


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "10000 100000"}, 1),
        ({"cpu.max": "9900000 100000"}, 8),
        ({"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000", "other/cpu.max": "1 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_a_containers_limit_bounds_the_cores(tmp_path, monkeypatch, files, expected):
    for name, content in (files | {"own": "1:cpu,cpuacct:/\n0::/pod/app"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(cores, "CGROUPS", tmp_path)
    monkeypatch.setattr(cores, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert count_cores() == expected
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert count_cores() == 5


def test_every_core_works_at_once_and_the_order_is_kept(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    together = threading.Barrier(3, timeout=60)

    def job(number):
        together.wait()
        busy = count_busy()
        together.wait()
        return number, busy >= 3

    assert list(in_parallel(job, range(9))) == [(number, True) for number in range(9)]
    assert count_busy() == 0


def test_an_endless_input_is_read_only_a_little_ahead(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    numbers = count()
    assert list(islice(in_parallel(str, numbers), 3)) == ["0", "1", "2"]
    assert next(numbers) <= 3 + 4


def test_a_thread_counts_once():
    with working():
        with working():
            assert count_busy() == 1
        assert count_busy() == 1
