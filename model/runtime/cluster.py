"""All that bihrl knows of Dask, beyond its executor. Dask is an extra, so it is imported only where it is in use."""

import logging
import uuid
import warnings
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager
from typing import Any

from bihrl.model.runtime.store import Store
from bihrl.model.support.errors import InputError

_LOST = "the Dask scheduler was lost, or it cancelled the work"


@contextmanager
def cluster_at(address: str | None) -> Iterator[Executor | None]:
    """Connect to a Dask scheduler, if an address is given."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask; install it with `pip install distributed`") from None
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL + 1)  # it logs the errors that it also raises
    with Client(address, set_as_default=False) as client:
        yield client.get_executor(pure=False)


def client_of(executor: Executor) -> Any:
    """Return the client of Dask's executor, or None for any other."""
    return getattr(executor, "_client", None)


def sent_ahead(content: Any, client: Any) -> Any:
    """Return a handle by which each worker fetches `content` once.

    It is a task and not scattered data, so the scheduler can make it again when the last worker that held it dies.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_itself, content, pure=False)


def _itself(content: Any) -> Any:
    return content


def stop_if_unwanted() -> None:
    """On a worker, stop a task whose client has cancelled it or is gone. Dask itself lets it run to its end."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    if task is None or task.state == "cancelled":
        raise CancelledError


@contextmanager
def plain_faults(client: Any) -> Iterator[None]:
    """Say what went wrong with a cluster."""
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    try:
        yield
    except KilledWorker:
        raise ChildProcessError("several Dask workers died on one piece of work; they may lack memory") from None
    except (CancelledError, CommClosedError):
        raise ConnectionError(_LOST) from None
    except Exception:
        if client.status != "running":
            raise ConnectionError(_LOST) from None
        raise


class Relay:
    """Carries what the workers save as they go to the client's store, as only the client writes files."""

    def __init__(self, client: Any, store: Store) -> None:
        from distributed import Queue

        self._shelf = store.shelf
        self._name = f"bihrl-{uuid.uuid4().hex}"
        self._queue = Queue(self._name, client)

    def remote(self, store: Store) -> Store:
        """Return a copy of a piece's store, to send to a worker."""
        return Store(_RemoteShelf(self._name, self._shelf.contents(store.folder)), store.folder)

    def deliver(self) -> None:
        """Save what has arrived."""
        for name, content in self._queue.get(batch=True):
            self._shelf.write(name, content)

    def close(self) -> None:
        """Let the scheduler forget the queue."""
        self._queue.close()


class _RemoteShelf:
    def __init__(self, queue: str, contents: dict[str, bytes]) -> None:
        self._queue = queue
        self._contents = contents

    def read(self, name: str) -> bytes | None:
        return self._contents.get(name)

    def write(self, name: str, content: bytes) -> None:
        from distributed import Queue, get_client

        queue = Queue(self._queue, get_client())
        queue.put((name, content))
        queue.close()

    def contents(self, folder: str) -> dict[str, bytes]:
        return {name: content for name, content in self._contents.items() if name.startswith(folder)}

    def clear(self, folder: str) -> None:
        """Leave it to the client, which clears the whole piece's folder when the piece is done."""
