"""Where trials run: on the caller's executor, on a Dask cluster, or in processes of our own."""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from concurrent import futures
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from typing import Any

from epochq.controller.errors import BadInput
from epochq.experiments.trial import Record, Trial, describe, run_trial
from epochq.extras import need

Results = Generator[tuple[str, Record | str], None, None]
"""Each trial's key with its record or its failure, as they finish. Closing it drops the rest."""

_CONNECT_S = 10


def on_executor(trials: Mapping[str, Trial], executor: Executor) -> Results:
    keys: dict[Future[Record | str], str] = {}
    try:
        for key, trial in trials.items():
            try:
                keys[executor.submit(run_trial, trial)] = key
            except BrokenExecutor as error:
                yield key, describe(error)
        for future in futures.as_completed(keys):
            yield keys[future], _result(future)
    finally:
        for future in keys:
            future.cancel()


def on_processes(trials: Mapping[str, Trial], jobs: int | None) -> Results:
    """A trial that kills its process takes the pool with it, so those under way are then tried alone."""
    waiting = deque(trials)
    while waiting:
        count = min(jobs or _cores(), len(waiting))
        running: dict[Future[Record | str], str] = {}
        with _pool(count) as pool, contextlib.suppress(BrokenExecutor):
            while waiting or running:
                while waiting and len(running) < 2 * count:
                    future = pool.submit(run_trial, trials[waiting[0]])
                    running[future] = waiting.popleft()
                for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                    if isinstance(error := future.exception(), BrokenExecutor):
                        raise error
                    yield running.pop(future), _result(future)
        for key in running.values():
            if len(trials) == 1:
                yield key, "its process died: a crash in compiled code, or out of memory"
            else:
                yield from on_processes({key: trials[key]}, 1)


@contextlib.contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    need("dask")
    from distributed import Client

    # In two steps, because a client that failed to connect must be closed too, or it hangs the exit.
    client: Any = Client.__new__(Client)
    with contextlib.closing(client):
        try:
            client.__init__(address, timeout=_CONNECT_S, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise BadInput(f"no Dask scheduler at {address}: {error}") from error
        yield client.get_executor(pure=False)


def _result(future: Future[Record | str]) -> Record | str:
    try:
        return future.result()
    except Exception as error:  # the trial never reached a worker, or that was lost
        return describe(error)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


@contextlib.contextmanager
def _pool(count: int) -> Iterator[Executor]:
    listener, dismissal = multiprocessing.Pipe(duplex=False)
    with listener, dismissal, ProcessPoolExecutor(count, initializer=_join, initargs=(listener,)) as pool:
        try:
            yield pool
        except BaseException:
            dismissal.send_bytes(b"")  # or the pool would wait for its trials to end
            raise


def _join(dismissed: Any) -> None:
    """A worker leaves Ctrl-C and stdout to its parent, and ends when dismissed or orphaned."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout = sys.stderr
    parent = multiprocessing.parent_process()
    assert parent

    def leave() -> None:
        multiprocessing.connection.wait([dismissed, parent.sentinel])
        os._exit(1)

    threading.Thread(target=leave, daemon=True).start()
