"""The engine, driven by hand, with backlogs that it may hand to the slow lane."""

import json
import threading
import time
from collections import Counter
from contextlib import closing

import pytest
import yaml

from connectors.packets import Batch, Message
from connectors.store import Store
from tests.support import mount
from tests.support.programs import wait_until
from twin.config.loading import load_config
from twin.service import deputies, lane
from twin.service.engine import BACKLOG_ROWS, SHARE_ROWS, Engine
from twin.service.orders import Order, dispatch
from twin.service.ownership import WHOLE_FLEET
from twin.service.slot import Task

LEARNT = 4500
ROWS = mount.rows((60_000, 1))


class Bench:
    """Three tracking assets, on two cores with no memory for deputies."""

    def __init__(self, engine):
        self.engine, self.sent, self.release = engine, Counter(), threading.Event()
        for asset in "abc":
            self.send(asset, LEARNT)
        self.drain()
        self.slot = engine.slots["mount", "a"]

    def send(self, asset, count, age=0.0):
        batch, rows = Batch(), ROWS[self.sent[asset] : self.sent[asset] + count]
        batch.messages = [
            Message(f"plant/{asset}/mount", json.dumps(rows).encode(), time.time() - age, False)
        ]
        self.engine.take(batch)
        self.sent[asset] += count

    def drain(self):
        wait_until(lambda: self.engine.work(hurry=True) or self.engine.commit() or self.engine.idle, 120)

    def block_the_lane(self):
        begun = threading.Barrier(3)
        for asset in "bc":
            self.engine.assign(("mount", asset), Task(lambda _: str((begun.wait(60), self.release.wait(60)))))
        begun.wait(60)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(lane, "cores", lambda: 2)
    monkeypatch.setattr(deputies, "spare_bytes", lambda: 0)
    (tmp_path / "twin.yaml").write_text(yaml.safe_dump(mount.config()))
    config = load_config(tmp_path / "twin.yaml")
    with Store(config.state) as store, closing(Engine(config, store, WHOLE_FLEET, lambda: None)) as engine:
        bench = Bench(engine)
        yield bench
        bench.release.set()


def test_an_asset_that_is_on_time_does_not_queue_behind_slow_work(bench):
    bench.block_the_lane()
    bench.send("a", BACKLOG_ROWS, age=-60)
    bench.engine.work(hurry=True)
    assert bench.slot.asset.samples == bench.sent["a"]


def test_a_backlog_in_the_lane_counts_as_lag_until_it_is_taken_once(bench):
    bench.block_the_lane()
    bench.send("a", BACKLOG_ROWS, age=10)
    bench.engine.work(hurry=True)
    bench.send("a", 10)
    assert bench.slot.asset.samples == LEARNT
    assert bench.slot.queued_since < time.time() - 9
    bench.release.set()
    bench.drain()
    assert (bench.slot.asset.samples, bench.slot.queued) == (bench.sent["a"], 0)
    assert not bench.slot.asset.rejected


def test_a_backlog_that_has_not_begun_is_taken_back(bench):
    bench.block_the_lane()
    bench.send("a", BACKLOG_ROWS, age=10)
    bench.engine.work(hurry=True)
    dispatch(bench.engine, [Order("retire", "mount", ["a"])])
    assert bench.slot.job.cancelled()
    assert bench.slot.asset.samples == bench.sent["a"]


def test_readings_gather_in_a_flood_and_are_fed_when_it_ends(bench):
    bench.send("a", 100, age=-60)
    bench.engine.work(flooded=True)
    assert bench.slot.asset.samples == LEARNT
    bench.drain()
    assert bench.slot.asset.samples == LEARNT + 100


def test_a_command_waits_for_one_backlog_and_no_more(bench):
    bench.block_the_lane()
    bench.send("a", SHARE_ROWS, age=10)
    bench.engine.work(hurry=True)
    (answer,) = dispatch(bench.engine, [Order("pause", "mount", ["a"])])
    bench.release.set()
    for _ in range(3):
        wait_until(lambda: bench.slot.job is None or bench.slot in bench.engine._lane._back)
        bench.send("a", SHARE_ROWS, age=10)
        bench.engine.work(flooded=True)
        bench.engine.commit()
    assert answer.result(0).done


def test_a_reload_keeps_an_unedited_twin_as_it_is(bench):
    bench.engine.reconfigure(load_config(bench.engine.config.path))
    bench.send("z", 10)
    assert bench.engine.slots["mount", "z"].twin is bench.slot.twin
