"""The progress bar of a fit."""

from tqdm.auto import tqdm

from pyg_mer.checks import check_choice

QUIET_SECONDS = 2


def progress_bar(model: object, progress: bool | None, unit: str, total: int | None = None) -> tqdm:
    """With `progress=None`, it appears only once the fit has turned out to be long."""
    check_choice("progress", progress, (None, True, False))
    delay = QUIET_SECONDS if progress is None else 0
    hidden = progress is not None and not progress
    return tqdm(desc=type(model).__name__, total=total, unit=unit, delay=delay, disable=hidden)
