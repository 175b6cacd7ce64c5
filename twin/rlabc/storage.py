"""A twin's snapshot, and what becomes of it when the models were edited in between."""

import hashlib
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from twin.monitor import Snapshot
from twin.rlabc import commissioning
from twin.rlabc.buffer import Buffer
from twin.rlabc.rounds import Bandit
from twin.rlabc.state import Context, Fault, Inquiry, State
from twin.rlabc.watching import settle
from twin.samples import Floats, Samples

REHEARD = 512
"""The latest rows, on which a fault that was open is heard again after an edit."""


class Stored(msgspec.Struct):
    fingerprint: str
    inputs: list[str]
    outputs: list[str]
    first: int
    samples: Samples
    state: State


def _pack(array: np.ndarray[Any, Any]) -> tuple[str, tuple[int, ...], bytes]:
    return array.dtype.str, array.shape, array.tobytes()


def _unpack(_: Any, packed: Any) -> np.ndarray[Any, Any]:
    kind, shape, data = packed
    return np.frombuffer(data, kind).reshape(shape).copy()


def _fingerprint(context: Context) -> str:
    """Of all in the models that bears on a belief."""
    return hashlib.sha256(
        f"[{', '.join(each.model.meaning for each in context.candidates)}]".encode()
    ).hexdigest()


def _signals(context: Context) -> tuple[list[str], list[str]]:
    model = context.candidates[0].model
    return [each.name for each in model.inputs], list(model.outputs)


def snapshot(context: Context) -> Snapshot:
    buffer = context.buffer
    stored = Stored(
        _fingerprint(context), *_signals(context), buffer.first, buffer.rows(0, buffer.end), context.state
    )
    return {"rl_abc": msgspec.msgpack.encode(stored, enc_hook=_pack)}


def restore(context: Context, snapshot: Snapshot) -> None:
    if "rl_abc" not in snapshot:
        return  # it was a network's
    stored = msgspec.msgpack.decode(snapshot["rl_abc"], type=Stored, dec_hook=_unpack)
    context.state = state = stored.state
    context.buffer = Buffer(stored.samples, stored.first)
    if stored.fingerprint == _fingerprint(context):
        return
    inputs, outputs = _signals(context)
    if not set(inputs) <= set(stored.inputs) or not set(outputs) <= set(stored.outputs):
        # What was kept lacks a signal, so learning starts again. An open fault stays open.
        state.now = context.buffer.end
        context.buffer = Buffer(Samples.empty(len(inputs), len(outputs)), state.now)
        commissioning.begin(context, state.now)
        return

    def picked(samples: Samples) -> Samples:
        def columns(array: Floats, old: list[str], new: list[str]) -> Floats:
            return np.ascontiguousarray(array[:, [old.index(name) for name in new]])

        return replace(
            samples,
            inputs=columns(samples.inputs, stored.inputs, inputs),
            outputs=columns(samples.outputs, stored.outputs, outputs),
        )

    context.buffer = Buffer(picked(stored.samples), stored.first)
    if state.healthy is None:
        commissioning.begin(context, state.since)
        return
    state.healthy = picked(state.healthy)
    if state.baseline and not state.edited:
        state.accepted_offsets = state.baseline.belief.offsets
    if state.accepted_offsets is not None:
        state.accepted_offsets = state.accepted_offsets[[stored.outputs.index(name) for name in outputs]]
    state.edited, state.baseline = True, None
    state.regime = state.doubt = state.inquiry = None
    state.bandit = Bandit.begin(len(context.candidates))
    if state.commissioning:
        state.commissioning.latest, state.commissioning.searched = None, 0


def refit(context: Context, healthy: Samples) -> None:
    """Fit edited models to the commissioning data, so that no edit makes a fault the new normal."""
    state = context.state
    # An accepted offset of a sensor is part of the baseline, whatever the model.
    offsets = (
        state.accepted_offsets if state.accepted_offsets is not None else np.zeros(healthy.outputs.shape[1])
    )
    samples = replace(healthy, outputs=healthy.outputs - offsets)
    baseline = commissioning.appraise(context.candidates, samples, context.settings)[0]
    if not commissioning.says_something(context.candidates[baseline.leader], baseline):
        commissioning.begin(context, state.now)  # such as a state that was accepted at rest
        return
    for belief in baseline.beliefs:
        belief.point[-len(offsets) :] = offsets / belief.noise.signals.spread
    state.baseline, state.edited, state.accepted_offsets = baseline, False, None
    if state.fault is None:
        settle(context, baseline, state.since)
        return
    onset = max(state.since, state.now - REHEARD, context.buffer.first)
    state.fault = Fault(baseline, state.fault.onset, onset, state.fault.alarms)
    state.inquiry = Inquiry(onset, onset + 1, baseline, onset, hearing=state.now, announced=True)
    state.due = state.now
