"""The slow lane's processes. They are started when it is crowded, and end when it no longer is."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from twin.config.resolved import TwinConfig
from twin.machine import spare_bytes
from twin.service.deputy import Deputy

log = logging.getLogger(__name__)

CROWDED_SECONDS = 2.0
"""Of slow work beside other slow work, from which processes are worth the second that each takes to start."""
FORGOTTEN_SECONDS = 5.0
"""A pause after which that count starts again."""
SPARE_BYTES = 2**29
"""The free memory that each process needs, with a margin."""
RETRY_SECONDS = 60.0


class Deputies:
    """For the lane's threads."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._all: list[Deputy] = []
        self._free: list[Deputy] = []
        self._lock = threading.Lock()
        self._crowding, self._crowded_at, self._not_before = 0.0, 0.0, 0.0

    @property
    def running(self) -> bool:
        return any(deputy.exit_status is None for deputy in self._all)

    @contextmanager
    def lend(self, twin: TwinConfig, crowded: bool) -> Iterator[Deputy | None]:
        """One that is ready for the twin, if there is any."""
        deputy, began = self._take(), time.monotonic()
        try:
            yield deputy if deputy and deputy.is_ready(twin) else None
        finally:
            with self._lock:
                if deputy:
                    self._free.append(deputy)
                elif crowded:
                    lately = began - self._crowded_at < FORGOTTEN_SECONDS
                    self._crowded_at = time.monotonic()
                    self._crowding = self._crowding * lately + self._crowded_at - began
                    self._recruit(twin)

    def close(self) -> None:
        with self._lock:
            self._not_before = math.inf
            for deputy in self._all:
                deputy.end()

    def _take(self) -> Deputy | None:
        """The one that was used last, so that any to spare fall idle."""
        with self._lock:
            while self._free:
                if (status := (deputy := self._free.pop()).exit_status) is None:
                    return deputy
                self._all = [each for each in self._all if each is not deputy]
                deputy.end()
                if status:
                    self._hold_off(f"one ended with status {status}")
        return None

    def _recruit(self, twin: TwinConfig) -> None:
        if (
            self._crowding < CROWDED_SECONDS
            or len(self._all) >= self.most
            or time.monotonic() < self._not_before
        ):
            return
        self._crowding = 0.0
        # Those that are still starting have yet to take their memory.
        for _ in range(min(self.most, spare_bytes() // SPARE_BYTES) - len(self._all)):
            try:
                deputy = Deputy()
            except OSError as error:
                self._hold_off(str(error))
                return
            self._all.append(deputy)
            self._free.append(deputy)
            deputy.is_ready(twin)

    def _hold_off(self, cause: str) -> None:
        if self._not_before < math.inf:
            log.warning("No extra process is started for a minute (%s). The daemon does their work.", cause)
            self._not_before = time.monotonic() + RETRY_SECONDS
