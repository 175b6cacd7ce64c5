"""A live fleet on one core: 100 Hz, 50 samples a message, QoS 1, two candidate models.

It starts cold, runs steadily while it is scraped, has faults in a tenth of its assets, and is restarted.
Lag and latency are by the wall clock, so run it on an idle machine with two cores or more.
"""

import argparse
import os
import threading
import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from benchmarks.load import (
    INTERVAL,
    ROWS,
    TWO_CANDIDATES,
    Publisher,
    cpu_seconds,
    megabytes,
    payloads,
    peak_megabytes,
    scratch_broker,
)
from benchmarks.measuring import at_least, at_most
from connectors.store import Store
from tests.support import mount
from tests.support.daemon import RunningDaemon
from tests.support.programs import wait_until

SEEDS = 4
GROUPS = 50
"""Assets report in this many turns through each interval."""
LONGEST = 120_000
"""Samples of each asset, which bounds the run at 20 minutes."""
LEARNT = 10_000
CATCH_UP_SECONDS = 480
SCRAPE_EVERY = 10
FAULT_STEPS = 3 * SEEDS
"""Faults begin in this many turns, a second apart. The assets of a turn share a recording."""


class Plant(threading.Thread):
    def __init__(self, port: int, assets: int):
        super().__init__(daemon=True)
        self._publisher, self.assets = Publisher(port), assets
        self.data = [payloads((LONGEST, 1), seed=seed) for seed in range(SEEDS)] * (assets // SEEDS + 1)
        self.sent: dict[tuple[int, int], float] = {}
        self.step, self.stopped = 0, False

    def publish(self, group: int) -> None:
        assets = range(group, self.assets, GROUPS)
        self.sent[self.step, group] = time.time()
        self._publisher.send((f"plant/{asset}/mount", self.data[asset][self.step]) for asset in assets)

    def run(self) -> None:
        began = time.monotonic() - self.step * INTERVAL
        while not self.stopped and self.step < min(map(len, self.data)):
            for group in range(GROUPS):
                time.sleep(max(0, began + (self.step + group / GROUPS) * INTERVAL - time.monotonic()))
                self.publish(group)
            self.step += 1


def watch(daemon, seconds: float) -> tuple[list[float], list[float]]:
    """Each scrape's duration, and the lag that it showed."""
    scrapes, lags = [], []
    for _ in range(round(seconds / SCRAPE_EVERY)):
        time.sleep(SCRAPE_EVERY)
        began = time.monotonic()
        lags.append(daemon.value("twin_lag_seconds"))
        scrapes.append(time.monotonic() - began)
    return scrapes, lags


def cold_start(daemon, plant: Plant) -> None:
    began, cpu, first = time.monotonic(), cpu_seconds(daemon.process), None
    plant.start()
    while (tracking := daemon.value("twin_state", state="tracking")) != plant.assets:
        if first is None and tracking:
            first = time.monotonic() - began
        assert plant.is_alive(), "the fleet was still learning when the data ran out"
        time.sleep(SCRAPE_EVERY / 2)
    took, cpu = time.monotonic() - began, cpu_seconds(daemon.process) - cpu
    print(f"cold fleet: first tracking after {first or took:.0f} s, all after {took:.0f} s ({cpu:.0f} CPU s)")
    at_most("cold fleet, from the first asset tracking to the last", took - (first or took), 300)
    catch_up(daemon, CATCH_UP_SECONDS)


def warm_start(daemon, broker, plant: Plant) -> None:
    """Learn one asset of each recording, and copy its checkpoint to the others."""
    plant.step = LEARNT // ROWS
    for asset in range(SEEDS):
        broker.publish_all((f"plant/{asset}/mount", each) for each in plant.data[asset][: plant.step])
    daemon.wait_for("twin_samples_total", SEEDS * LEARNT)
    time.sleep(SCRAPE_EVERY)
    daemon.stop()
    with Store(daemon.state) as store:
        for asset in range(SEEDS, plant.assets):
            learnt = store.export_asset("mount", str(asset % SEEDS))
            store.import_asset(replace(learnt, asset=str(asset), events=[]))
    daemon.start()
    plant.start()
    catch_up(daemon, 3 * SCRAPE_EVERY)


def catch_up(daemon, seconds: float) -> None:
    began = time.monotonic()
    while watch(daemon, SCRAPE_EVERY)[1][0] > 1 and time.monotonic() - began < seconds:
        pass
    print(f"lag {daemon.value('twin_lag_seconds'):.1f} s, {time.monotonic() - began:.0f} s later")


def steady(daemon, plant: Plant, seconds: float) -> None:
    began, cpu = time.monotonic(), cpu_seconds(daemon.process)
    scrapes, lags = watch(daemon, seconds)
    share = (cpu_seconds(daemon.process) - cpu) / (time.monotonic() - began)
    print(f"steady: {share:.0%} of a core, {megabytes(daemon.process):.0f} MB; lag {np.round(lags, 2)} s")
    series = daemon.get("/metrics")[1].count("\n")
    print(f"scrape: {np.median(scrapes):.2f} s for {series:,} lines")
    at_most("lag at the end of steady running", lags[-1], 1)
    print(f"peak memory so far: {peak_megabytes(daemon.process):.0f} MB")
    at_most("memory", megabytes(daemon.process), 1000, " MB")
    at_most("the slowest scrape", max(scrapes), 1)


def faults(daemon, plant: Plant) -> None:
    # Far enough ahead for the recordings to be made in time. Each group of assets gets its share.
    onset, faulty = plant.step + 60, range(0, plant.assets * 9 // 10, 9)
    for turn in range(FAULT_STEPS):
        some = faulty[turn::FAULT_STEPS]
        stretches = ((onset + 2 * turn) * ROWS + 5 * turn, 1), (LONGEST // 16, 0.75)
        recording = payloads(*stretches, seed=turn % SEEDS)
        for asset in some:
            plant.data[asset] = recording
    assert plant.step < onset, "the faults were not ready in time"
    watch(daemon, (onset - plant.step) * INTERVAL + 2 * SCRAPE_EVERY + FAULT_STEPS)
    delays = [
        event["recorded"]
        - plant.sent[
            round((event["time"] - mount.START) / mount.PERIOD) // ROWS, int(event["asset"]) % GROUPS
        ]
        for event in daemon.events()
        if event["type"] == "change" and event["time"] >= mount.START + onset * INTERVAL
    ]
    middle, high = np.percentile(delays, [50, 99])
    print(f"message to alarm: {middle:.2f} s")
    at_least("alarms for the faults", len(delays), len(faulty), "")
    at_most("message to alarm, 99th percentile", high, 1)


def restart(daemon, plant: Plant) -> None:
    plant.stopped = True
    plant.join()
    daemon.wait_for("twin_samples_total", plant.step * ROWS * plant.assets)
    began = time.monotonic()
    daemon.stop()
    stopped = time.monotonic()
    daemon.start()
    ready = time.monotonic()
    for group in range(GROUPS):
        plant.publish(group)
    wanted = (plant.step + 1) * ROWS * plant.assets
    wait_until(lambda: time.sleep(1) or daemon.value("twin_samples_total") == wanted, 600)
    at_most("restart until all twins take samples", time.monotonic() - stopped, 10)
    print(f"restart: stopped in {stopped - began:.1f} s, ready in {ready - stopped:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--assets", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=60, help="of steady running")
    parser.add_argument("--warm", action="store_true", help="skip the cold start, which takes longest")
    options = parser.parse_args()
    with scratch_broker() as (folder, broker), ExitStack() as stack:
        daemon, plant = RunningDaemon(folder, TWO_CANDIDATES, broker.url), Plant(broker.port, options.assets)
        daemon.cores = {max(os.sched_getaffinity(0))}
        stack.callback(daemon.kill)
        assert daemon.command("check").returncode == 0
        began = time.monotonic()
        daemon.start()
        at_most("ready, with no twins stored", time.monotonic() - began, 3)
        if options.warm:
            warm_start(daemon, broker, plant)
        else:
            cold_start(daemon, plant)
        steady(daemon, plant, options.seconds)
        faults(daemon, plant)
        restart(daemon, plant)


if __name__ == "__main__":
    main()
