"""One small thread pool for kernels that release the interpreter lock."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from threading import Lock, Thread, get_ident, local
from typing import Any

from ampkit.compute.process import cgroups

_thread = local()
_callers: set[int] = set()  # the threads that are in `run`
_quota = functools.cache(cgroups.cores)


def cores() -> int:
    """The cores that this process may run on, as far as its container has time for them."""
    seen = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(seen or 1, _quota()))


def count() -> int:
    """The usable cores, capped by OMP_NUM_THREADS (which joblib and Dask set in their workers)."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(cores(), int(limit))) if limit.isdigit() else cores()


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


@functools.cache
def _no_libraries() -> Any:
    return blas_libraries().select(user_api=[])


def _is_process_wide(library: Any) -> bool:
    return bool(library.internal_api == "openblas" and library.threading_layer != "openmp")


class _BlasLimit:
    """BLAS on one thread, for callers that may overlap.

    Each thread undoes what it changed, but the last to leave undoes what holds for the process.
    threadpoolctl lets only one thread at a time set that, and ignores the others until this
    controlling thread leaves a `with` block of a limit. So each caller holds an empty limit.
    """

    def __init__(self) -> None:
        self._lock, self._own = Lock(), local()
        self._users = 0
        self._shared_counts: dict[Any, int] = {}

    def __enter__(self) -> None:
        own = self._own
        if getattr(own, "depth", 0):
            own.depth += 1
            return
        with self._lock:
            own.control, own.counts = _no_libraries().limit().__enter__(), {}
            for library in blas_libraries().lib_controllers:
                if (before := library.get_num_threads()) not in (1, None):
                    counts = self._shared_counts if _is_process_wide(library) else own.counts
                    counts[library] = before
                    library.set_num_threads(1)
            own.depth, self._users = 1, self._users + 1

    def __exit__(self, *error: object) -> None:
        own = self._own
        own.depth -= 1
        if own.depth:
            return
        with self._lock:
            self._users -= 1
            if self._users == 0:
                own.counts, self._shared_counts = own.counts | self._shared_counts, {}
            for library, before in own.counts.items():
                if library.get_num_threads() == 1:  # or else the program has since set its own
                    library.set_num_threads(before)
            own.control.__exit__(None, None, None)


single_threaded_blas = _BlasLimit()


def split(length: int, parts: int) -> list[tuple[int, int]]:
    """At most `parts` non-empty ranges of nearly equal size that cover range(length)."""
    parts = max(1, min(parts, length))
    return list(itertools.pairwise(length * k // parts for k in range(parts + 1)))


def _in_turn[T](function: Callable[..., T], jobs: Sequence[tuple[Any, ...]]) -> list[T]:
    return [function(*job) for job in jobs]


def run[T](function: Callable[..., T], jobs: Sequence[tuple[Any, ...]]) -> list[T]:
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


def _at_once[T](function: Callable[..., T], jobs: Sequence[tuple[Any, ...]]) -> list[T]:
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
