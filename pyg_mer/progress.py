"""The progress bar of long work."""

from collections.abc import Iterable

from tqdm.auto import tqdm

from pyg_mer.checks import check_choice
from pyg_mer.compat import start_method_left_open

QUIET_SECONDS = 2


def progress_bar(
    title: str, progress: bool | None, unit: str, items: Iterable | None = None,
    total: int | None = None,
) -> tqdm:  # fmt: skip
    """With `progress=None`, it appears only once the work has turned out to be long."""
    check_choice("progress", progress, (None, True, False))
    delay = QUIET_SECONDS if progress is None else 0
    hidden = progress is not None and not progress
    with start_method_left_open():
        return tqdm(items, title, total, unit=unit, delay=delay, disable=hidden)
