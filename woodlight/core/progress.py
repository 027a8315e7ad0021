"""Messages and progress bars on stderr, and work done ahead in threads."""

import logging
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")
R = TypeVar("R")
log = logging.getLogger("woodlight")


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(record.getMessage(), file=sys.stderr)


log.addHandler(_AboveBars())
log.setLevel(logging.INFO)
log.propagate = False


def progress(items: Iterable[Any] | None, what: str, total: float | None = None, **options: Any) -> "tqdm[Any]":
    """A bar with the time left, once a step has taken a while. Into a file it writes seldom."""
    pause = 0.5 if sys.stderr.isatty() else 20
    quiet = not log.isEnabledFor(logging.INFO)
    return tqdm(items, what, total, leave=False, delay=pause, mininterval=pause, disable=quiet, **options)  # type: ignore[arg-type]


def ahead(work: Callable[[T], R], items: Iterable[T], threads: int = 1, depth: int = 2) -> Iterator[R]:
    """`map`, with `depth` results per thread made while the caller uses this one. Memory stays bounded."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > depth * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
