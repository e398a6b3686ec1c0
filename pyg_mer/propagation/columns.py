"""A prior's columns are read by position, so names that suggest another order are refused."""

import reprlib
from collections.abc import Iterable
from typing import Any

from pyg_mer.frames import class_column, is_pandas


def check_prior_columns(prior: Any, y: Any, names: list[Any] | None, multilabel: bool) -> None:
    """Takes both as the caller gave them. `names` are the classes, if `y` is a column of names."""
    if getattr(prior, "ndim", None) != 2:
        return
    numbers, is_table = list(range(prior.shape[1])), is_pandas(prior, "DataFrame")
    columns = list(prior.columns) if is_table else numbers
    if names:
        _check_against_names(columns, names, class_column(y)[1])
    elif is_pandas(y, "DataFrame") and y.shape[1] > 1:
        _check_against_columns(columns, list(y.columns), is_table, multilabel)
    else:
        _check_against_columns(columns, numbers, is_table, multilabel)


def _keys(columns: Iterable[Any]) -> list[str]:
    """One id may be written as 1, 1.0 or True, and a file's header makes text of each."""
    names = (str(each).removesuffix(".0") for each in columns)
    return [{"False": "0", "True": "1"}.get(name, name) for name in names]


def _are_unnamed(columns: list[Any]) -> bool:
    return not any(isinstance(each, str) for each in columns) and (
        _keys(columns) == _keys(range(len(columns)))
    )


def _check_against_columns(
    columns: list[Any], classes: list[Any], is_table: bool, multilabel: bool
) -> None:
    found, wanted = _keys(columns), _keys(classes)
    if found[: len(wanted)] == wanted:
        return
    places = {key: place for place, key in enumerate(found)}
    order = [places[key] for key in wanted if key in places]
    is_as_wide, has_names = len(found) == len(wanted), not _are_unnamed(columns)
    if is_table and len(set(order)) == len(wanted) and (is_as_wide or has_names):
        if not multilabel:  # A class needs no label, but a tag does.
            order += sorted(set(range(len(found))) - set(order))
        raise ValueError(
            "The columns of 'prior' are not in the order of the classes of 'y'. "
            f"Pass prior.iloc[:, {order}]. The result has its columns in that order too."
        )
    is_moved = any(places.get(key, place) != place for place, key in enumerate(wanted))
    if not is_as_wide or (is_moved and has_names):
        raise ValueError(
            f"The columns {reprlib.repr(columns)} of 'prior' do not match the classes "
            f"{reprlib.repr(classes)} that they stand for. Pass it as a DataFrame with a column "
            "named after each class. Class ids count from 0, and a one-hot 'y' needs a column for "
            "every class, which y.reindex(columns=..., fill_value=0) adds."
        )


def _check_against_names(columns: list[Any], names: list[Any], y: str) -> None:
    import pandas

    if _are_unnamed(columns):
        # Of two models, one may have sorted the names and the other kept their order.
        if len(columns) != len(names) or not pandas.Index(names).is_monotonic_increasing:
            raise ValueError(
                f"'y' has the {len(names)} classes {reprlib.repr(names)}, and the columns of "
                "'prior' may be others, or in another order. Pass it as a DataFrame whose columns "
                "are named after their classes."
            )
    elif missing := pandas.Index(names).difference(columns, sort=False).tolist():
        raise ValueError(
            f"'prior' has the columns {reprlib.repr(columns)}, and none for the classes "
            f"{reprlib.repr(missing)} of 'y'. Rename its columns, or add columns of zeros."
        )
    elif columns != names:
        raise ValueError(
            "'prior' has more columns than 'y' has classes, or has them in another order. Pass "
            f"{y}.astype('category').cat.set_categories(list(prior.columns)) as 'y'."
        )
