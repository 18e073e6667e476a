"""Fitting a table's rows on the workers of a Dask scheduler."""

from collections.abc import Callable
from typing import Any, TypeVar

from xkmeans._tables.encode.rows import EncodedRows

T = TypeVar("T")

_CONNECT_SECONDS = 10  # A wrong address should fail before the user gives up.
_WORKER_SECONDS = 120  # A worker that has died is restarted well within this, if it is going to be.
_ATTEMPTS = 5  # If workers die so often, the fit itself is killing them.


def on_workers(address: str, rows: EncodedRows, work: Callable[[Any], T]) -> T:
    """`work(X)` for the rows as a Dask array.

    Dask cannot make again the rows that were sent to a worker. If one dies, they are sent anew and the work restarts.
    """
    with _connect(address) as client:
        for _ in range(_ATTEMPTS):
            _wait_for_a_worker(client, address)
            workers, chunks = set(client.nthreads()), list[Any]()
            try:
                X, chunks = rows.scattered(client)
                return work(X)
            except Exception:
                is_intact = workers <= set(client.nthreads()) and all(each.status == "finished" for each in chunks)
                if is_intact:
                    raise
                client.cancel(chunks)
    raise RuntimeError(f"Workers of {address} died in each of {_ATTEMPTS} attempts. Do they have enough memory?")


def _wait_for_a_worker(client: Any, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except TimeoutError as error:
        raise RuntimeError(f"The Dask scheduler at {address} has had no worker for {_WORKER_SECONDS} s.") from error


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError(
            'A scheduler needs Dask: install xkmeans with its extra, as in pip install ".[dask]"'
        ) from error
    try:
        return Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ValueError(f"No Dask scheduler answers at {address}: {error}") from error
