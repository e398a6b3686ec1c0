"""Reads the columns of pandas, which is imported only once the caller has passed one of them."""

import sys
from collections.abc import Sequence
from functools import cache
from itertools import combinations
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# By what `pandas.api.types.infer_dtype` calls a column. Any other is a category.
_KINDS = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "boolean"), "number"),
    **dict.fromkeys(("datetime64", "datetime", "date", "period"), "date"),
    **dict.fromkeys(("timedelta64", "timedelta"), "duration"),
}
_CONVERTERS = {"number": "to_numeric", "date": "to_datetime", "duration": "to_timedelta"}
# This many of a column's distinct strings show whether most of them are numbers.
PARSED_NAMES = 1000
# What text files and arrays of strings make of the marks for unlabelled samples.
_MISSING_AS_TEXT = ("", "-1", "-1.0", "nan", "NaN", "None", "<NA>")


class Column(NamedTuple):
    kind: str  # "number", "date", "duration", "category", or "empty" if it has no value
    values: np.ndarray  # float64 with NaN for unknown: numbers, seconds, or places in `names`
    names: Sequence[str] = ()


def is_pandas(value: object, *kinds: str) -> bool:
    return _is_pandas_class(type(value), kinds)  # type: ignore[arg-type]


@cache  # Every graph of a stream asks several times in each pass.
def _is_pandas_class(given: type, kinds: tuple[str, ...]) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and issubclass(given, tuple(getattr(pandas, kind) for kind in kinds))


def check_row_order(**inputs: Any) -> None:
    """Rows are read by position, so this refuses an index that suggests another order of nodes."""
    indexes = {
        name: value.index
        for name, value in inputs.items()
        if is_pandas(value, "Series", "DataFrame")
        # A list of ids has any order.
        and (name != "mask" or as_array(name, value).dtype in (np.bool_, np.uint8))
    }
    for name, index in indexes.items():
        is_shuffled = index.dtype.kind in "iu" and not index.is_monotonic_increasing
        if is_shuffled and np.array_equal(index.dropna().sort_values(), np.arange(len(index))):
            raise ValueError(
                f"The index of '{name}' is a shuffle of the row numbers. If it holds the node ids, "
                f"pass {name}.sort_index(). If the rows are in the order of the nodes, pass "
                f"{name}.reset_index(drop=True)."
            )
    for (first, one), (second, other) in combinations(indexes.items(), 2):
        is_alike = (len(one), one.nlevels) == (len(other), other.nlevels)
        if not is_alike or one.equals(other) or not one.is_unique:
            continue
        places, rows = one.get_indexer(other), np.arange(len(one))
        if (places != rows).any() and np.array_equal(np.sort(places), rows):
            raise ValueError(
                f"'{first}' and '{second}' have the same index in different orders. Put both in "
                f"the order of the nodes, as with {second}.loc[{first}.index]."
            )


def kind_of(series: Any) -> str:
    import pandas

    if series.isna().all():
        return "empty"
    known = series.dropna() if series.dtype == object else series
    return _KINDS.get(pandas.api.types.infer_dtype(known), "category")


def read_column(name: str, series: Any, wanted: str | None = None) -> Column:
    """A column of the table `x`. A fitted model says which kind it wants."""
    import pandas

    kind = kind_of(series)
    if "empty" in (kind, wanted):  # A fit has learnt nothing about a column that had no value.
        return Column("empty", np.full(len(series), np.nan))
    if "category" in (wanted, wanted or kind):
        column = _categories(name, series)
        if wanted is None and series.dtype != "category":
            _check_holds_no_amounts(name, series, column.names)
        return column
    if wanted not in (None, kind):
        raise TypeError(
            f"The column {name!r} of 'x' holds a {kind}, but held a {wanted} in the fit. Pass it "
            f"as it was then: pandas.{_CONVERTERS[wanted]} reads text."
        )
    if kind == "date":
        series = series.infer_objects()
        dates = series.dt.to_timestamp() if isinstance(series.dtype, pandas.PeriodDtype) else series
        dates = pandas.to_datetime(dates, utc=True).dt.tz_localize(None).to_numpy()
        return Column(kind, (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if kind == "duration":
        return Column(kind, pandas.to_timedelta(series).to_numpy() / np.timedelta64(1, "s"))
    values = _floats(series)
    if np.isinf(values).any():
        raise ValueError(infinity_message(repr(name)))
    return Column(kind, values)


def _check_holds_no_amounts(name: str, series: Any, names: Sequence[str]) -> None:
    """One "?" makes text of a file's whole column, whose amounts would then drop out as ids."""
    import pandas

    sample = pandas.Series([each for each in names[:: len(names) // PARSED_NAMES + 1] if each])
    is_mixed = series.dtype == object and any(
        issubclass(kind, Real) for kind in set(map(type, series.dropna()))
    )
    if is_mixed or 2 * pandas.to_numeric(sample, errors="coerce").count() > len(sample):
        raise TypeError(
            f"The column {name!r} of 'x' holds numbers as text, or beside other values. If they "
            "are amounts, read them with pandas.to_numeric(column, errors='coerce'). If they are "
            "codes or ids, say so with column.astype('category')."
        )


def infinity_message(column: object) -> str:
    return (
        f"'x' holds an infinite value in column {column}. Replace it with NaN if it is unknown, "
        "or else with a large number."
    )


def _floats(series: Any) -> np.ndarray:
    if series.dtype == object:
        series = series.where(series.notna(), np.nan)
    return series.to_numpy(np.float64, na_value=np.nan)


def _categories(name: str, series: Any) -> Column:
    try:
        codes, values = series.factorize()
    except TypeError as error:
        raise TypeError(
            f"The column {name!r} of 'x' must hold one number, date or name in each row, but holds "
            f"an {error}. Give each element a column of its own, or drop the column."
        ) from error
    names = list(map(_name, values))
    is_named = np.array([*map(bool, names), False])
    return Column("category", np.where(is_named[codes], codes, np.nan), names)


def _name(value: Any) -> str:
    """A gap turns a column of integers into floats, which must not rename its categories."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value)


def as_array(name: str, value: Any) -> np.ndarray:
    """A Series or DataFrame of numbers in the order of its rows, with NaN for what is missing."""
    if value.ndim == 2:
        columns = [as_array(f"{name}[{label!r}]", series) for label, series in value.items()]
        return np.stack(columns, 1) if columns else np.empty(value.shape)
    if isinstance(value.dtype, np.dtype) and value.dtype.kind in "biuf":
        return value.to_numpy()
    value = value.astype(object) if value.dtype == "category" else value
    kind = kind_of(value)
    if kind not in ("number", "empty"):
        raise TypeError(
            f"'{name}' must hold real numbers, but holds a {kind} of dtype {value.dtype}. Read "
            "numbers that are text with pandas.to_numeric, give names a column each with "
            "pandas.get_dummies, or drop the column."
        )
    if name == "mask":  # It marks nodes or lists them, and a gap does neither.
        marks = value.dropna().astype(object).infer_objects().dtype == bool
        return _floats(value) == 1 if marks else as_array(name, value.dropna().astype(np.int64))
    return _floats(value)


def is_unlabelled(labels: NDArray[Any]) -> NDArray[np.bool_]:
    if labels.dtype.kind in "bif":
        return (labels != labels) | (labels == -1) | (labels == -100)

    def missing(label: object) -> bool:
        if isinstance(label, str | bytes):
            return label.strip() in _MISSING_AS_TEXT
        return not isinstance(label, Real | np.bool_) or label != label or label in (-1, -100)

    return np.array([missing(label) for label in labels.tolist()], dtype=bool)


def class_column(y: Any) -> tuple[Any, str]:
    """`y` or its only column, and how the caller would write that."""
    is_wrapped = is_pandas(y, "DataFrame") and y.shape[1] == 1
    return (y.iloc[:, 0], "y.iloc[:, 0]") if is_wrapped else (y, "y")


def read_classes(series: Any, y: str) -> tuple[np.ndarray, list[Any] | None]:
    """Class ids with NaN for unlabelled, and the names that they stand for unless they are numbers.

    The names are the categories of a categorical, or else those that occur, sorted. Advice calls
    the series `y`.
    """
    classes = series.astype("category").cat
    values = classes.categories.to_numpy(object)
    # Other objects, such as the intervals of `pandas.cut`, are always names.
    may_be_mark = np.array([isinstance(value, str | Real) for value in values], dtype=bool)
    is_class = ~(may_be_mark & is_unlabelled(values))
    known = values[is_class].tolist()
    are_numbers = all(isinstance(value, Real | np.bool_) for value in known)
    if series.dtype == "category" and not (are_numbers or is_class.all()):
        marks = values[~is_class].tolist()
        raise ValueError(
            f"The result has a column for each category of 'y', but {marks} may mean unlabelled. "
            f"If so, pass {y}.cat.set_categories({y}.cat.categories.drop({marks})). For a class, "
            f"choose another name with {y}.cat.rename_categories."
        )
    ids = np.full(len(values) + 1, np.nan)  # A gap has the code -1.
    ids[:-1][is_class] = known if are_numbers else range(len(known))
    return ids[classes.codes], None if are_numbers else known
