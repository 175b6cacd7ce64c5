"""Independent assets on all cores, with results in the order that one core would give.

Inference is partly Python, so it takes processes. They are forked: each starts in milliseconds, with
the recording and the compiled kernels already in its memory.
"""

import gc
import multiprocessing
import signal
import sys
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from twin.errors import UserError
from twin.machine import cores

Piece = TypeVar("Piece")


def worker_count(assets: int, jobs: int | None) -> int:
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1  # elsewhere, system libraries do not survive a fork
    return min(assets, jobs or cores())


def fan_out(
    work: Callable[[str], Iterator[Piece]],
    assets: Sequence[str],
    workers: int,
    arrived: Callable[[Piece], None] = lambda _piece: None,
) -> Iterator[Piece]:
    """The pieces of `work`, asset by asset. `arrived` sees each at once, before its turn."""
    if workers <= 1:
        for asset in assets:
            for piece in work(asset):
                arrived(piece)
                yield piece
        return
    waiting = deque(enumerate(assets))
    early: defaultdict[int, deque[Piece | None]] = defaultdict(deque)
    busy: dict[Any, int] = {}

    def assign(pipe: Connection) -> None:
        if waiting:
            busy[pipe], asset = waiting.popleft()
            pipe.send(asset)

    def receive() -> None:
        pipe: Any
        for pipe in wait(list(busy)):
            piece = _next_piece(pipe, assets[busy[pipe]])
            early[busy[pipe]].append(piece)
            if piece is None:
                del busy[pipe]
                assign(pipe)
            else:
                arrived(piece)

    with _forked(work, workers) as pipes:
        for pipe in pipes:
            assign(pipe)
        for turn in range(len(assets)):
            while True:
                while not early[turn]:
                    receive()
                if (ready := early[turn].popleft()) is None:
                    break
                yield ready


def _next_piece(pipe: Connection, asset: str) -> Any:
    try:
        piece = pipe.recv()
    except (EOFError, ConnectionError):
        cause = f"the process working on {asset!r} was killed; if memory ran out, try --jobs 1"
        raise UserError(cause) from None
    if isinstance(piece, Exception):
        raise piece
    return piece


@contextmanager
def _forked(work: Callable[[str], Iterator[Any]], workers: int) -> Iterator[list[Connection]]:
    context = multiprocessing.get_context("fork")
    pipes: list[Connection] = []
    with ExitStack() as stack:
        for _ in range(workers):
            ours, theirs = context.Pipe()
            pipes.append(stack.enter_context(ours))
            process = context.Process(target=_serve, args=(work, theirs, pipes), daemon=True)
            process.start()
            theirs.close()
            stack.callback(process.join)
            stack.callback(process.kill)
        yield pipes


def _serve(work: Callable[[str], Iterator[Any]], pipe: Connection, parents: list[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C, by ending us
    gc.freeze()  # a collection would copy every page that the parent's objects lie on
    for end in parents:
        end.close()  # or the parent's death would go unnoticed
    with suppress(EOFError, ConnectionError):
        while True:
            asset = pipe.recv()
            try:
                for piece in work(asset):
                    pipe.send(piece)
            except Exception as error:
                error.add_note(traceback.format_exc())
                pipe.send(error)
            pipe.send(None)
