"""Independent pieces of work, through any `concurrent.futures` executor."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from bihrl.model.runtime import cluster
from bihrl.model.runtime.payloads import Payload, opened
from bihrl.model.runtime.store import Store, current_store, keeping
from bihrl.model.support.errors import InputError

_local = threading.local()  # in a thread that is working on a piece, `report`
_residents = weakref.WeakKeyDictionary[Any, tuple[Executor, Any]]()  # where each was last sent, and its handle there
_most_cores = ContextVar[int | None]("most_cores", default=None)
_POLL_SECONDS = 0.5  # on Windows, Ctrl-C does not break a wait that has no timeout


def n_cores() -> int:
    """Return how many processors the work may use."""
    if cores := _most_cores.get():
        return cores
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def using_cores(cores: int | None) -> Iterator[None]:
    """Run all pieces of work within this block on so many threads; by default, one for each processor."""
    token = _most_cores.set(cores)
    try:
        yield
    finally:
        _most_cores.reset(token)


def checkpoint(share: float) -> None:
    """Note that this much more of the current piece is done, and stop it if the run has been interrupted."""
    if report := getattr(_local, "report", None):
        report(share)


def run_pieces[Shared, Piece, Result](
    work: Callable[[Shared, Piece], Result],
    shared: Shared,
    pieces: Sequence[Piece],
    *,
    executor: Executor | None = None,
    cores: int | None = None,
    progress: str | None = None,
    resident: Any = None,
    kept_as: str | None = None,
    on_finish: Callable[[int, int], object] | None = None,
) -> list[Result]:
    """Return `work(shared, piece)` for each piece, in order.

    Without an executor they run on threads, as the kernels release the GIL. `progress` labels a bar. `resident` is a
    large part of `shared` that never changes, and stays on the workers from one call to the next. So do the tuples and
    lists among its attributes, wherever else `shared` refers to them. With `kept_as`, each piece is a `stage`, and is
    not done twice. `on_finish` is told the number of each piece that finishes, and how many are left.
    """
    if executor is not None and not isinstance(executor, Executor):
        raise InputError("executor must be a concurrent.futures.Executor; for Dask, pass client.get_executor()")
    run = _Run(work, shared, pieces, kept_as, on_finish)
    is_nested = hasattr(_local, "report")  # then the cores are taken
    if executor is None and (is_nested or (progress is None and n_cores() == (cores or 1) == 1)):
        run.in_turn()
    elif run.left:
        with _progress_bar(progress, len(pieces), len(run.results)) as advance, ExitStack() as stack:
            executor = executor or stack.enter_context(ThreadPoolExecutor(cores or n_cores()))
            if isinstance(executor, ThreadPoolExecutor):
                run.on_threads(executor, advance)
            else:
                run.elsewhere(executor, resident, advance)
    return [run.results[number] for number in range(len(pieces))]


type _Advance = Callable[[int, float], None]  # notes that this much more of a piece is done


class _Run:
    """One call's pieces, and the results that it has so far."""

    def __init__(
        self,
        work: Callable[[Any, Any], Any],
        shared: Any,
        pieces: Sequence[Any],
        kept_as: str | None,
        on_finish: Callable[[int, int], object] | None,
    ) -> None:
        self._work = work
        self._shared = shared
        self._pieces = pieces
        self._on_finish = on_finish
        self._store: Store | None = None
        self.results: dict[int, Any] = {}
        if kept_as and (around := current_store()):
            self._store = around.within(around.next_stage(kept_as))
            for number in range(len(pieces)):
                with suppress(KeyError):
                    self.results[number] = self._store.get(str(number))
        self.left = [number for number in range(len(pieces)) if number not in self.results]

    def in_turn(self) -> None:
        for number in self.left:
            checkpoint(0)
            self._finish(number, self._here(number))

    def on_threads(self, executor: Executor, advance: _Advance) -> None:
        stopped = threading.Event()

        def in_thread(number: int) -> Any:
            def report(share: float) -> None:
                if stopped.is_set():
                    raise CancelledError
                if share:
                    advance(number, share)

            with _reporting(report):
                return self._here(number)

        try:
            self._gather(lambda number: executor.submit(in_thread, number), self._finish, advance)
        finally:
            stopped.set()

    def elsewhere(self, executor: Executor, resident: Any, advance: _Advance) -> None:
        def finish(number: int, result: Any) -> None:
            self._keep(number, result)
            self._finish(number, result)

        def submit(number: int) -> Future[Any]:
            store = self._store_of(number)
            remote = relay.remote(store) if relay and store else None
            return executor.submit(_open_and_work, payload, housed, self._pieces[number], remote, client is not None)

        payload = Payload((self._work, self._shared), resident)
        client = cluster.client_of(executor)
        relay = None
        with ExitStack() as stack:
            if client is not None:
                stack.enter_context(cluster.plain_faults(client))
                payload = cluster.sent_ahead(payload, client)
                if self._store:
                    relay = cluster.Relay(client, self._store)
                    stack.callback(relay.close)
            housed = _housed(resident, executor)
            self._gather(submit, finish, advance, relay.deliver if relay else None)

    def _gather(
        self,
        submit: Callable[[int], Future[Any]],
        finish: Callable[[int, Any], None],
        advance: _Advance,
        meanwhile: Callable[[], None] | None = None,
    ) -> None:
        pending: dict[Future[Any], int] = {}
        try:
            for number in self.left:
                pending[submit(number)] = number
            while pending:
                done = wait(pending, _POLL_SECONDS, FIRST_COMPLETED).done
                if meanwhile:
                    meanwhile()
                for future in sorted(done, key=pending.__getitem__):
                    number = pending.pop(future)
                    finish(number, future.result())
                    advance(number, 1)
        finally:
            for future in pending:
                future.cancel()

    def _here(self, number: int) -> Any:
        with keeping(self._store_of(number)):
            result = self._work(self._shared, self._pieces[number])
        self._keep(number, result)
        return result

    def _store_of(self, number: int) -> Store | None:
        return self._store.within(str(number)) if self._store else None

    def _keep(self, number: int, result: Any) -> None:
        if self._store:
            self._store.keep(str(number), result)

    def _finish(self, number: int, result: Any) -> None:
        self.results[number] = result
        if self._on_finish:
            self._on_finish(number, len(self._pieces) - len(self.results))


@contextmanager
def _reporting(report: Callable[[float], None]) -> Iterator[None]:
    _local.report = report
    try:
        yield
    finally:
        del _local.report


@contextmanager
def _progress_bar(label: str | None, n_pieces: int, n_done: int) -> Iterator[_Advance]:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    is_visible = label is not None and (console.is_terminal or console.is_jupyter)
    done = [0.0] * n_pieces

    def advance(number: int, share: float) -> None:
        share = min(share, 1 - done[number])
        done[number] += share
        bar.advance(task, share)

    with Progress(*columns, console=console, transient=True, disable=not is_visible) as bar:
        task = bar.add_task(label or "", total=n_pieces, completed=n_done)
        yield advance


def _housed(resident: Any, executor: Executor) -> Any:
    """Hand the resident to Dask once. Other executors have no way to hold it, and get it with every piece."""
    if resident is None:
        return None
    if resident not in _residents or _residents[resident][0] is not executor:
        client = cluster.client_of(executor)
        payload = Payload(resident)
        _residents[resident] = executor, payload if client is None else cluster.sent_ahead(payload, client)
    return _residents[resident][1]


def _open_and_work(
    payload: Payload, resident: Payload | None, piece: Any, store: Store | None, is_on_dask: bool
) -> Any:
    work, shared = opened(payload, resident)
    with _reporting(lambda _: cluster.stop_if_unwanted() if is_on_dask else None), keeping(store):
        return work(shared, piece)
