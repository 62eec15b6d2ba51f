"""One small thread pool for kernels that release the interpreter lock."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from threading import Lock, Thread, get_ident, local
from typing import Any, TypeVar

T = TypeVar("T")
_thread = local()
_callers: set[int] = set()  # the threads that are in `run`


def count() -> int:
    """The usable cores, capped by OMP_NUM_THREADS (which joblib and Dask set in their workers)."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores or 1, int(limit))) if limit.isdigit() else cores or 1


def _serve(tasks: SimpleQueue[Any]) -> None:
    _thread.is_worker = True
    while True:
        function, job, reply = tasks.get()
        try:
            reply.put((function(*job), None))
        except BaseException as error:
            reply.put((None, error))
        del function, job, reply  # or an idle thread would keep the caller's arrays alive


@functools.cache
def _pool() -> SimpleQueue[Any]:
    """Bare queues: the bookkeeping of concurrent.futures costs a tenth of a short kernel."""
    tasks: SimpleQueue[Any] = SimpleQueue()
    for _ in range(max(1, count() - 1)):
        Thread(target=_serve, args=(tasks,), name="ampkit", daemon=True).start()
    return tasks


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork
    os.register_at_fork(after_in_child=_callers.clear)


@functools.cache
def blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _BlasLimit:
    """BLAS's thread count is global, so only the last of overlapping callers restores it."""

    def __init__(self) -> None:
        self._lock, self._users = Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limit = blas_libraries().limit(limits=1)
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()


single_threaded_blas = _BlasLimit()


def split(length: int, parts: int) -> list[tuple[int, int]]:
    """At most `parts` non-empty ranges of nearly equal size that cover range(length)."""
    parts = max(1, min(parts, length))
    return list(itertools.pairwise(length * k // parts for k in range(parts + 1)))


def _in_turn(function: Callable[..., T], jobs: Sequence[tuple[Any, ...]]) -> list[T]:
    return [function(*job) for job in jobs]


def run(function: Callable[..., T], jobs: Sequence[tuple[Any, ...]]) -> list[T]:
    """[function(*job) for job in jobs], in parallel; the caller's thread takes its share."""
    # A job that asks for threads itself would wait for the pool, which waits for that job.
    if len(jobs) <= 1 or hasattr(_thread, "is_worker") or get_ident() in _callers:
        return _in_turn(function, jobs)
    try:
        _callers.add(get_ident())
        hands = max(1, count() // len(_callers))  # callers share the cores
        if len(jobs) <= hands:
            return _at_once(function, jobs)
        shares = _at_once(_in_turn, [(function, jobs[first::hands]) for first in range(hands)])
        return [shares[k % hands][k // hands] for k in range(len(jobs))]
    finally:
        _callers.discard(get_ident())


def _at_once(function: Callable[..., T], jobs: Sequence[tuple[Any, ...]]) -> list[T]:
    replies: list[SimpleQueue[Any]] = [SimpleQueue() for _ in jobs[1:]]
    for job, reply in zip(jobs[1:], replies, strict=True):
        _pool().put((function, job, reply))
    results = [function(*jobs[0])]
    for reply in replies:
        result, error = reply.get()
        if error is not None:
            raise error
        results.append(result)
    return results
