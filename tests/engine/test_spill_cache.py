"""One memory quota and one scratch quota, for all terms, engines and workers."""

import errno
import gc
import logging
import shutil
import tempfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from portexplain.engine import processes, spill_cache
from portexplain.engine.batch.period_problems import PeriodProblems
from portexplain.engine.canonical import forecasts
from portexplain.engine.factory import EngineFactory
from portexplain.engine.interface import OutputFlags
from portexplain.engine.spill_cache import MEMORY, SCRATCH, SpillCache
from portexplain.errors import InputError
from tests.engine.workloads import load_workload

STOCK_COUNT, PERIOD_COUNT = 90, 40
MATRIX_BYTES = 8 * 96**2


@pytest.fixture(autouse=True)
def set_quotas(tmp_path, monkeypatch):
    """Start from empty quotas, whatever earlier tests still hold."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    gc.collect()
    held_bytes = {quota: quota.reserved_bytes for quota in (MEMORY, SCRATCH)}

    def set_megabytes(memory, scratch):
        monkeypatch.setenv(MEMORY.variable, str(memory))
        monkeypatch.setenv(SCRATCH.variable, str(scratch))

    for quota, byte_count in held_bytes.items():
        quota.adjust_reserved(-byte_count)
    yield set_megabytes
    for quota, byte_count in held_bytes.items():
        quota.reserved_bytes += byte_count


@pytest.fixture
def covariance_periods(monkeypatch):
    periods, submit = [], forecasts.Covariance.submit_period

    def record_period(forecast, store, period):
        periods.append(period)
        return submit(forecast, store, period)

    monkeypatch.setattr(forecasts.Covariance, "submit_period", record_period)
    return periods


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("memory", "disk", "fault", "message"),
    [
        (0, 100, None, "go to temporary files in {directory}: about "),
        (2, 100, None, "exceed 2 MB of memory (PORTEXPLAIN_MEMORY_MB)"),
        (0, 0, None, "scratch disk is unavailable: PORTEXPLAIN_SCRATCH_MB is 0."),
        (1, 1, None, "are computed again for each batch"),
        (1, 100, "small disk", "over half of the free space in {directory}."),
        (1, 100, "full disk", "scratch disk is unavailable: No space left on device."),
    ],
)
def test_results_are_identical_under_any_quotas(
    memory, disk, fault, message, tmp_path, monkeypatch, caplog, set_quotas, covariance_periods
):
    case = load_workload(tmp_path, STOCK_COUNT, PERIOD_COUNT)
    coalitions = case.make_coalitions([], ["S1", "S5"], ["trading"])
    expected = case.create_engine("batch").run(coalitions, OutputFlags.DETAIL)
    case = load_workload(tmp_path, STOCK_COUNT, PERIOD_COUNT)
    set_quotas(memory, disk)
    if fault == "small disk":
        usage = shutil.disk_usage(tmp_path)._replace(free=10**6)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    if fault == "full disk":
        monkeypatch.setattr(spill_cache.ScratchWriter, "write_buffer", raise_disk_full)
    caplog.set_level(logging.INFO, "portexplain")
    engine = case.create_engine("batch")
    for _ in range(2):
        covariance_periods.clear()
        actual = engine.run(coalitions, OutputFlags.DETAIL)
        assert_array_equal(actual.returns, expected.returns)
        assert_array_equal(actual.binding, expected.binding)
    assert bool(covariance_periods) == (disk < 100 or fault is not None)
    assert (0 in covariance_periods) == (memory == disk == 0)
    case.create_engine("batch")
    assert caplog.text.count(message.format(directory=tmp_path)) == 1
    assert MEMORY.reserved_bytes <= memory * 10**6
    assert SCRATCH.reserved_bytes <= disk * 10**6


def test_engines_share_the_quotas_and_release_them(tmp_path, set_quotas):
    set_quotas(8, 100)
    cases = [load_workload(tmp_path, STOCK_COUNT, PERIOD_COUNT) for _ in range(2)]
    cases[0].run("batch")
    assert MEMORY.reserved_bytes > PERIOD_COUNT * MATRIX_BYTES
    assert SCRATCH.reserved_bytes == 0
    cases[1].run("batch")
    assert MEMORY.reserved_bytes <= 8 * 10**6
    assert SCRATCH.reserved_bytes > 0
    cases.clear()
    assert MEMORY.reserved_bytes == SCRATCH.reserved_bytes == 0


@pytest.mark.parametrize("memory", [0, 10])
def test_an_array_is_stored_once_and_loaded_without_a_copy(memory, set_quotas):
    set_quotas(memory, 100)
    first_cache, second_cache, matrix = SpillCache(), SpillCache(), np.eye(200)
    first = first_cache.store({"matrix": matrix, "view": matrix.reshape(1, 200, 200)})
    second = second_cache.store([first.load()["view"], np.arange(3)])
    assert first_cache.requested_bytes + second_cache.requested_bytes < 1.1 * matrix.nbytes
    assert (first_cache.spilled_bytes > 0) == (memory == 0)
    view, small = second.load()
    assert np.shares_memory(view, first.load()["matrix"])
    assert view.flags.writeable and small.flags.writeable
    assert_array_equal(view[0], matrix)


@pytest.mark.parametrize("memory", [0, 100])
def test_terms_on_one_covariance_store_one_matrix(memory, tmp_path, set_quotas):
    set_quotas(memory, 100)
    case = load_workload(tmp_path, STOCK_COUNT, 3, "volatility limit")
    periods = PeriodProblems(case.problem)
    for period in [*periods, *periods]:
        forms = [part.quadratic for (step,) in period.terms for part in step.iter_atoms()]
        matrices = [form.matrix for form in forms if form.matrix is not None]
        assert len(matrices) == 2
        assert all(np.shares_memory(matrix, period.program.matrices) for matrix in matrices)


def test_arrays_stay_valid_after_their_pages_are_released(set_quotas, monkeypatch):
    set_quotas(0, 2)
    monkeypatch.setattr(spill_cache, "_MAX_RESIDENT_BYTES", 0)
    cache, arrays = SpillCache(), np.random.default_rng(0).random((20, 7001))
    entries = [cache.store(array) for array in arrays]
    assert_array_equal([entry.load() for entry in entries], arrays)


def get_worker_limits():
    return MEMORY.limit_bytes, SCRATCH.limit_bytes


def test_worker_quotas_are_reserved_from_parent(tmp_path, set_quotas):
    set_quotas(40, 400)
    case = load_workload(tmp_path, STOCK_COUNT, PERIOD_COUNT)
    pool = processes._WorkerPool(EngineFactory(case.problem, uses_batch_engine=True), jobs=2)
    try:
        assert pool._executor.submit(get_worker_limits).result() == (10**7, 10**8)
        assert (MEMORY.reserved_bytes, SCRATCH.reserved_bytes) == (2 * 10**7, 2 * 10**8)
    finally:
        pool.stop()


def test_a_quota_must_be_a_whole_number(tmp_path, set_quotas):
    set_quotas("2GB", 0)
    with pytest.raises(InputError, match="PORTEXPLAIN_MEMORY_MB must be a whole number"):
        load_workload(tmp_path, STOCK_COUNT, PERIOD_COUNT).create_engine("batch")
