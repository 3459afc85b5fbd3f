"""Independent pieces of work, through any `concurrent.futures` executor."""

import io
import os
import pickle
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import cloudpickle
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_local = threading.local()  # in a thread of this process that is working on a piece, `report`
_residents = weakref.WeakKeyDictionary[Any, tuple[Executor, Any]]()  # where each was last sent, and its handle there
_WHOLE = "."  # the resident itself, as against one of its attributes


def n_cores() -> int:
    """Return how many processors this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
    on_result: Callable[[int, Result], object] | None = None,
) -> list[Result]:
    """Return `work(shared, piece)` for each piece, in order.

    Without an executor they run on threads, as the kernels release the GIL. `progress` labels a bar. `resident` is a
    large part of `shared` that never changes, and stays on the workers from one call to the next. So do the tuples and
    lists among its attributes, wherever else `shared` refers to them. `on_result` is told each piece's number and
    result as it finishes.
    """
    if executor is not None and not isinstance(executor, Executor):
        raise ValueError("executor must be a concurrent.futures.Executor; for Dask, pass client.get_executor()")
    is_nested = hasattr(_local, "report")  # then the cores are taken
    if executor is None and (is_nested or (progress is None and n_cores() == 1)):
        results = []
        for piece in pieces:
            checkpoint(0)
            results.append(work(shared, piece))
            if on_result:
                on_result(len(results) - 1, results[-1])
        return results
    done = [0.0] * len(pieces)
    stopped = threading.Event()

    def advance_to(number: int, share: float) -> None:
        bar.advance(task, share - done[number])
        done[number] = share

    def in_thread(number: int) -> Result:
        def report(share: float) -> None:
            if stopped.is_set():
                raise CancelledError
            advance_to(number, min(done[number] + share, 1))

        _local.report = report
        try:
            return work(shared, pieces[number])
        finally:
            del _local.report

    with _progress_bar(progress is not None) as bar, ExitStack() as stack:
        task = bar.add_task(progress or "", total=len(pieces))
        executor = executor or stack.enter_context(ThreadPoolExecutor(cores or n_cores()))
        if isinstance(executor, ThreadPoolExecutor):
            futures = [executor.submit(in_thread, number) for number in range(len(pieces))]
        else:
            parcel = _sent_ahead(_Parcel((work, shared), resident), executor)
            housed = _housed(resident, executor)
            futures = [executor.submit(_open_and_work, parcel, housed, piece) for piece in pieces]
        try:
            numbers = {future: number for number, future in enumerate(futures)}
            for future in as_completed(futures):
                result = future.result()
                if on_result:
                    on_result(numbers[future], result)
                advance_to(numbers[future], 1)
        finally:
            stopped.set()
            for future in futures:
                future.cancel()
    return [future.result() for future in futures]


@contextmanager
def cluster_at(address: str | None) -> Iterator[Executor | None]:
    """Connect to a Dask scheduler, if an address is given."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("a scheduler needs Dask; install it with `pip install distributed`") from None
    with Client(address) as client:
        yield client.get_executor(pure=False)


def _progress_bar(shown: bool) -> Progress:
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    is_visible = console.is_terminal or console.is_jupyter
    return Progress(*columns, console=console, transient=True, disable=not (shown and is_visible))


class _Parcel:
    """What all pieces share, pickled once. Cloudpickle takes the lambdas that a user's model may hold."""

    def __init__(self, content: Any, left_out: Any = None) -> None:
        names = {}
        if left_out is not None:
            names = {id(part): name for name, part in vars(left_out).items() if isinstance(part, tuple | list)}
            names[id(left_out)] = _WHOLE

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, part: Any) -> str | None:
                return names.get(id(part))

        buffer = io.BytesIO()
        Pickler(buffer).dump(content)
        self.key = uuid.uuid4()
        self.pickled = buffer.getvalue()

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Parcel) and self.key == other.key

    def __sizeof__(self) -> int:
        return len(self.pickled)


def _sent_ahead(parcel: _Parcel, executor: Executor) -> Any:
    """Hand the parcel to each of Dask's workers once. Other executors have no way to, and get it with every piece."""
    client = getattr(executor, "_client", None)
    return parcel if client is None else client.scatter(parcel, broadcast=True, hash=False)


def _housed(resident: Any, executor: Executor) -> Any:
    if resident is None:
        return None
    if resident not in _residents or _residents[resident][0] is not executor:
        _residents[resident] = executor, _sent_ahead(_Parcel(resident), executor)
    return _residents[resident][1]


@lru_cache(maxsize=1)
def _opened_resident(parcel: _Parcel) -> Any:
    return pickle.loads(parcel.pickled)


@lru_cache(maxsize=1)
def _opened(parcel: _Parcel, resident: _Parcel | None) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> Any:
            whole = _opened_resident(resident)
            return whole if name == _WHOLE else getattr(whole, name)

    return Unpickler(io.BytesIO(parcel.pickled)).load()


def _open_and_work(parcel: _Parcel, resident: _Parcel | None, piece: Any) -> Any:
    work, shared = _opened(parcel, resident)
    return work(shared, piece)
