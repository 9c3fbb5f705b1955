"""Progress bars for slow work."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

lazy from tqdm import tqdm

DELAY = 3  # seconds before a bar appears
_hidden = ContextVar("hidden", default=False)


@contextmanager
def no_progress_bars() -> Iterator[None]:
    """Hide the bars that work of more than a few seconds shows.

    Examples
    --------
    >>> with no_progress_bars():
    ...     shift = PriorShift().fit(X, y)
    """
    with _hidden.set(True):
        yield


def progress[Item](items: Iterable[Item], name: str, total: int | None = None) -> Iterable[Item]:
    return items if _hidden.get() else tqdm(items, name, total, leave=False, delay=DELAY)
