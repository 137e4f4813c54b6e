from datetime import datetime, timedelta

import pytest
from apscheduler.schedulers import base

from dicom_node import periodic_tasks
from dicom_node.periodic_tasks import MAX_FAILING_SECONDS, PeriodicTask, TaskMonitor, TaskSignal, run_periodic_tasks
from tests.support.peers import wait_until


@pytest.mark.parametrize("step", [timedelta(hours=-1), timedelta(days=3650)])
def test_tasks_keep_running_after_a_clock_step(monkeypatch, step):
    class SteppedDatetime(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + step

    calls = []
    with run_periodic_tasks([PeriodicTask("counting", lambda: calls.append(None), 0.02)], TaskMonitor()):
        wait_until(lambda: calls)
        monkeypatch.setattr(base, "datetime", SteppedDatetime)
        monkeypatch.setattr(periodic_tasks, "datetime", SteppedDatetime)
        expected_count = len(calls) + 5
        wait_until(lambda: len(calls) > expected_count, 30)


def test_signal_starts_a_task_before_its_interval_has_elapsed():
    calls = []
    signal = TaskSignal()
    with run_periodic_tasks([PeriodicTask("counting", lambda: calls.append(None), 3600, signal=signal)], TaskMonitor()):
        wait_until(lambda: signal.notify() or len(calls) > 1, 30)
    signal.notify()  # a step of a run can end after the scheduler has stopped


def test_monitor_reports_a_blocked_or_failing_task_until_it_succeeds():
    times = [0]
    monitor = TaskMonitor(lambda: times[-1])
    task = PeriodicTask("triggering", print, 1, stall_timeout_seconds=60)
    monitor.register_task(task)
    monitor.register_task(PeriodicTask("retention", print, 1))
    monitor.record_outcome(task, "the disk is full")
    assert monitor.list_stalls() == []

    times.append(MAX_FAILING_SECONDS + 1)
    monitor.record_outcome(task, "the disk is full")
    assert monitor.list_stalls() == ["triggering has stalled: the disk is full"]
    monitor.record_outcome(task, None)
    assert monitor.list_stalls() == []

    times.append(times[-1] + 61)
    assert monitor.list_stalls() == ["triggering has stalled for 61 s; restart the node"]
