"""The slow lane: threads for the work that must not hold up other twins.

The asset that has had least of the lane lately goes first. So a new fleet learns side by side, and an old
asset's diagnosis does not queue behind it.
"""

import itertools
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from queue import PriorityQueue
from weakref import WeakKeyDictionary

from twin.config.resolved import TwinConfig
from twin.machine import cores
from twin.service.deputies import Deputies
from twin.service.deputy import Deputy
from twin.service.slot import Slot
from twin.stream import aligner

FEWEST_THREADS, MOST_THREADS = 2, 16
"""Two even on one core, so that one long identification does not block the rest."""
COURTESY_SECONDS = 0.5
"""The longest that a job waits for the engine to catch up, so that overload does not stop the lane."""
QUEUED_EACH = 8
"""Backlogs for each deputy: enough to last while the engine takes in a large batch."""
NICENESS = 10
UNWATCHED_WEIGHT = 0.1
"""Time counts for this much until an asset is watched: a first baseline matters more than a better one."""
HALF_LIFE = 300.0
"""Seconds in which half of the time that an asset has had is forgotten."""

Work = Callable[[Deputy | None], None]


def _is_learning(slot: Slot) -> bool:
    return slot.status.belief.state == "learning"


def _step_back() -> None:
    """On Linux a thread has a priority of its own, so on a busy core the engine's goes first."""
    if sys.platform == "linux":
        os.nice(NICENESS)


class Lane:
    """Used by the engine's thread alone. `wake` is called, from any thread, when a slot comes back."""

    def __init__(self, wake: Callable[[], None], processes: int) -> None:
        self._cores = min(cores(), MOST_THREADS)
        self._deputies = Deputies(min(processes, self._cores) if self._cores > 1 else 0)
        self._pool = ThreadPoolExecutor(max(FEWEST_THREADS, self._cores), "lane", _step_back)
        self._wake = wake
        self._queue = PriorityQueue[tuple[float, int, Future[float], Slot, Work]]()
        self._clear = threading.Event()
        self._clear.set()
        self._turns = itertools.count()
        self._back = deque[Slot]()
        self.busy = 0
        self._spent = WeakKeyDictionary[Slot, tuple[float, float]]()
        """Seconds, and when they were counted."""
        self._compiled: dict[str, TwinConfig] = {}
        self._compiling: dict[str, threading.Lock] = {}

    def takes_backlog(self, late: bool) -> bool:
        """One that is on time needs an idle core. One that is late may queue, so that deputies never idle."""
        return self.busy < max(self._cores - 1, late * QUEUED_EACH * self._deputies.most)

    def give_way(self, engine_is_behind: bool) -> None:
        """The threads share one interpreter, so diagnoses would otherwise hold up other assets' alarms."""
        (self._clear.clear if engine_is_behind else self._clear.set)()

    def submit(self, slot: Slot, work: Work) -> None:
        """`recall` may cancel the work, until it has begun."""

        def finish(_: object) -> None:
            self._back.append(slot)
            self._wake()

        self.busy, slot.job = self.busy + 1, Future()
        slot.job.add_done_callback(finish)
        had = self._lately(slot) * (UNWATCHED_WEIGHT if _is_learning(slot) else 1)
        self._queue.put((had, next(self._turns), slot.job, slot, work))
        self._pool.submit(self._do_next)

    def returned(self) -> Iterator[Slot]:
        while self._back:
            slot = self._back.popleft()
            # Loading is left out, or the one asset that compiled for all would wait behind them.
            if slot.job and not slot.job.cancelled() and slot.status.samples:
                self._spent[slot] = self._lately(slot) + slot.job.result(), time.monotonic()
            self.busy, slot.job = self.busy - 1, None
            yield slot

    def recall(self, slots: list[Slot], patience: float | None) -> list[Slot]:
        """Cancel their jobs, and wait for those that have begun. Returns the slots that are now free."""
        self._clear.set()
        begun = [slot.job for slot in slots if slot.job and not slot.job.cancel()]
        running = wait(begun, patience).not_done
        return [slot for slot in slots if slot.job not in running]

    def compile(self, twin: TwinConfig) -> None:
        """Once for all of a twin's assets. For the lane's own threads."""
        with self._compiling.setdefault(twin.name, threading.Lock()):
            if self._compiled.get(twin.name) is not twin:
                aligner.warm()
                twin.compile()
                self._compiled[twin.name] = twin

    def compile_ahead(self, twin: TwinConfig) -> None:
        """An error is left for the twin's first asset to meet and report."""
        self._pool.submit(self.compile, twin)

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
        self._deputies.close()

    def _lately(self, slot: Slot) -> float:
        seconds, counted = self._spent.get(slot, (0.0, 0.0))
        return float(seconds * 0.5 ** ((time.monotonic() - counted) / HALF_LIFE))

    def _do_next(self) -> None:
        _, _, job, slot, work = self._queue.get()
        # An asset that is not watched yet does not give way, or a busy fleet's last would hardly ever start.
        if not self._deputies.running and not _is_learning(slot):
            self._clear.wait(COURTESY_SECONDS)
        if job.set_running_or_notify_cancel():
            # Time is counted by the clock on the wall, since it may be spent in another process.
            began = time.monotonic()
            with (
                slot.guarded(),
                self._deputies.lend(slot.twin, self.busy > 1 and slot.asset is not None) as deputy,
            ):
                work(deputy)
            job.set_result(time.monotonic() - began)
