"""Runs periodic tasks with APScheduler, independently of steps of the wall clock, and detects stalled ones."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import structlog
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.job import Job
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

from dicom_node.error_messages import describe_exception
from dicom_node.sending.association import PeerUnavailableError
from dicom_node.workers.errors import WorkerUnavailableError

log = structlog.get_logger()

CLOCK_CHECK_INTERVAL_SECONDS = 0.5
MAX_FAILING_SECONDS = 30


class TaskSignal:
    """Lets one part of the node start a periodic task before its interval has elapsed."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[], None]] = []

    def subscribe(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def notify(self) -> None:
        for listener in self._listeners:
            listener()


@dataclass(frozen=True)
class PeriodicTask:
    name: str
    """A noun phrase for logs and /readyz."""
    function: Callable[[], object]
    interval_seconds: float
    stall_timeout_seconds: float | None = None
    """The longest time between the ends of two calls. With None, the task does not affect readiness."""
    signal: TaskSignal | None = None
    """Starts a call at once, unless one is running. The interval covers that case, and changes by other hosts."""


@dataclass(frozen=True)
class _Outcome:
    ended_at: float
    succeeded_at: float
    error: str | None = None


class TaskMonitor:
    """Records the outcome of each task's latest call, by a monotonic clock."""

    def __init__(self, get_time: Callable[[], float] = time.monotonic) -> None:
        self._get_time = get_time
        self._outcomes: dict[PeriodicTask, _Outcome] = {}

    def register_task(self, task: PeriodicTask) -> None:
        now = self._get_time()
        self._outcomes[task] = _Outcome(now, now)

    def record_outcome(self, task: PeriodicTask, error: str | None) -> bool:
        """Return whether `error` differs from that of the previous call."""
        now = self._get_time()
        previous = self._outcomes[task]
        self._outcomes[task] = _Outcome(now, previous.succeeded_at if error else now, error)
        return error != previous.error

    def list_stalls(self) -> list[str]:
        """Describe each task that keeps failing, or whose call has not ended within its `stall_timeout_seconds`."""
        now = self._get_time()
        stalls = []
        for task, outcome in list(self._outcomes.items()):
            if task.stall_timeout_seconds is None:
                continue
            if now - outcome.ended_at > task.stall_timeout_seconds:
                stalls.append(f"{task.name} has stalled for {now - outcome.ended_at:.0f} s; restart the node")
            elif outcome.error and outcome.ended_at - outcome.succeeded_at > MAX_FAILING_SECONDS:
                stalls.append(f"{task.name} has stalled: {outcome.error}")
        return stalls


class _DelayTrigger(BaseTrigger):
    """Fires `delay` after the current time. IntervalTrigger would enumerate every time that a forward step skipped."""

    def __init__(self, delay: timedelta) -> None:
        self.delay = delay

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return now + self.delay if previous_fire_time else now


@contextlib.contextmanager
def run_periodic_tasks(tasks: Sequence[PeriodicTask], monitor: TaskMonitor) -> Iterator[None]:
    """Run `tasks` until the context exits. There is one thread per task, so a blocked task delays no other."""
    scheduler = BackgroundScheduler(
        executors={"default": ThreadPoolExecutor(len(tasks))},
        job_defaults={"coalesce": True, "misfire_grace_time": None},
        timezone=UTC,
    )
    stop_event = threading.Event()

    def run_task(task: PeriodicTask) -> None:
        cause = None
        try:
            task.function()
        except Exception as error:
            cause = (
                str(error)
                if isinstance(error, WorkerUnavailableError | PeerUnavailableError)
                else describe_exception(error)
            )
        has_changed = monitor.record_outcome(task, cause)
        if cause and has_changed and not stop_event.is_set():
            log.error("sweep_failed", task=task.name, cause=cause)

    for task in tasks:
        monitor.register_task(task)
        job = scheduler.add_job(run_task, _DelayTrigger(timedelta(seconds=task.interval_seconds)), (task,))
        if task.signal:
            task.signal.subscribe(functools.partial(_run_job_now, job))
    scheduler.start()
    clock_thread = threading.Thread(target=_follow_backward_steps, args=(scheduler, stop_event), daemon=True)
    clock_thread.start()
    try:
        yield
    finally:
        stop_event.set()
        clock_thread.join()
        scheduler.shutdown(wait=False)


def _run_job_now(job: Job) -> None:
    with contextlib.suppress(JobLookupError):  # the scheduler has stopped
        job.modify(next_run_time=datetime.now(UTC))


def _follow_backward_steps(scheduler: BackgroundScheduler, stop_event: threading.Event) -> None:
    """Reschedule each job that is due later than its delay allows. APScheduler 3 has no monotonic clock."""
    while not stop_event.wait(CLOCK_CHECK_INTERVAL_SECONDS):
        for job in scheduler.get_jobs():
            due_time = job.next_run_time
            now = datetime.now(UTC)
            if due_time > now + job.trigger.delay:
                job.modify(next_run_time=now)
