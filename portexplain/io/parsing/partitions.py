"""What the paths in a directory denote: a ticker each, or partitions of one table."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import PurePath
from urllib.parse import unquote

import numpy as np

from portexplain.data.labels import match_labels
from portexplain.errors import InputError
from portexplain.io.file_names import PERIOD, split_format_suffix
from portexplain.io.parsing import headers
from portexplain.io.parsing.date_columns import find_date_column
from portexplain.io.parsing.file_collections import Collection
from portexplain.io.parsing.layouts import detect_panel
from portexplain.io.parsing.panel import UNNAMED, Panel
from portexplain.io.parsing.sheet import Sheet, make_file_error
from portexplain.io.parsing.stacking import prepend_date_column, stack_sheets

# The file names that Spark, Dask, DuckDB, Arrow and Polars generate.
GENERATED_NAME = re.compile(r"(?:part|data|chunk)[-_.]\d.*|[0-9a-f]{32}-\d+|0{6}\d+|\d\d?")
PERIOD_SUFFIX = re.compile(rf"[-_ ]{PERIOD}$")
NUMERIC_CODE = re.compile(r"(.+)[-_ ]\d{4,}")
DAY_IN_PATH = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_/]?([01]\d)[-_/]?([0-3]\d)(?!\d)")
EXPORT_SUFFIX = re.compile(r" (Stock Price History|Historical Data)$")


def group_by_ticker(
    collection: Collection, stocks: Sequence[str] | None
) -> dict[str, list[PurePath]] | None:
    """Return each ticker's files, or None if the tickers are in the files and not their paths."""
    ref, names = collection.ref, collection.names
    keyed = {name: ticker for name in names if (ticker := _get_ticker_key(collection, name))}
    if keyed:
        for name in names:
            if name not in keyed:
                raise make_file_error(ref, f"{name} is outside every ticker's partition.")
        return _invert_mapping(keyed)
    groups = _invert_mapping(_infer_tickers(names, stocks or ()))
    # Probing is skipped if the policy's tickers name the files.
    if not match_labels(stocks or (), groups) and _is_partitioned(collection, groups, stocks or ()):
        return None
    for ticker, files in groups.items():
        for first, second in pairwise(files):
            if first.parent == second.parent and _get_stem(first) == _get_stem(second):
                raise make_file_error(ref, f"{first} and {second} both hold {ticker}.")
    return groups


def read_partitions(collection: Collection, names: Sequence[PurePath] | None = None) -> Sheet:
    """Return the files `names`, by default all, as one sheet with the collection's notes."""
    sheets = [_read_dated_table(collection, name) for name in names or collection.names]
    sheet = sheets[0] if len(sheets) == 1 else stack_sheets(collection.ref, sheets)
    return replace(sheet, notes=(*sheet.notes, *collection.notes))


def _read_dated_table(collection: Collection, name: PurePath) -> Sheet:
    """Read a table, and date it by its path if it has no dates and the path has a day."""
    sheet, keys = collection.read_table(name), _parse_keys(name)
    date_keys = [headers.normalize_name(sheet.ref.date_column or ""), "date", "dt", *headers.DATE]
    if not keys and not DAY_IN_PATH.search(name.as_posix()):
        return sheet
    if {"year", "month", "day"} <= keys.keys():
        return _add_missing_date(sheet, f"{keys['year']}-{keys['month']}-{keys['day']}")
    for key in date_keys:
        if DAY_IN_PATH.match(keys.get(key, "")):
            return _add_missing_date(sheet, keys[key])
    day = DAY_IN_PATH.search(name.as_posix())
    return _add_missing_date(sheet, "-".join(day.groups())) if day else sheet


def _add_missing_date(sheet: Sheet, date: str) -> Sheet:
    if sheet.ref.date_column is not None:
        has_dates = any(
            sheet.ref.date_column.casefold() in map(str.casefold, sheet.get_head(column, 12))
            for column in range(len(sheet.columns))
        )
    else:
        has_dates = find_date_column(sheet) is not None
    return sheet if has_dates else prepend_date_column(sheet, date)


def _parse_keys(name: PurePath) -> dict[str, str]:
    """Return the values of Hive's `key=value` directories, by normalized key."""
    pairs = (part.split("=", 1) for part in name.parts[:-1] if "=" in part)
    return {headers.normalize_name(key): unquote(value) for key, value in pairs}


def _get_ticker_key(collection: Collection, name: PurePath) -> str | None:
    keys, named = _parse_keys(name), collection.ref.ticker_column
    candidates = [headers.normalize_name(named)] if named else headers.TICKER
    return next((keys[key] for key in candidates if key in keys), None) if keys else None


def _get_stem(name: PurePath) -> str:
    return EXPORT_SUFFIX.sub("", split_format_suffix(name)[0])


def _is_partition_name(text: str) -> bool:
    return bool(re.fullmatch(PERIOD, text) or GENERATED_NAME.fullmatch(text))


def _infer_tickers(names: Sequence[PurePath], stocks: Sequence[str]) -> dict[PurePath, str]:
    """Return the last component of each path that could be a ticker, or else its stem."""
    stems = {name: _get_stem(name) for name in names}
    # AAA_2021 and AAA_2022 are one stock, unless the policy names them. Beside HK_0700, HK_2018
    # is a ticker.
    exchanges = {
        match[1]
        for stem in stems.values()
        if (match := NUMERIC_CODE.fullmatch(stem)) and not PERIOD_SUFFIX.search(stem)
    }
    prefixes = {
        name: stem if (prefix := PERIOD_SUFFIX.sub("", stem)) in exchanges else prefix
        for name, stem in stems.items()
    }
    counts = Counter(prefixes.values())
    requested = set(stocks)
    is_flat = len({name.parent for name in names}) == 1
    tickers = {}
    for name, stem in stems.items():
        if counts[prefixes[name]] > 1 and stem not in requested:
            stem = prefixes[name]
        parents = [] if is_flat else [part for part in name.parts[:-1] if "=" not in part]
        is_shared = counts[prefixes[name]] == len(names) > 1  # as in AAA/prices.csv
        components = parents if is_shared else [*parents, stem]
        tickers[name] = next((c for c in reversed(components) if not _is_partition_name(c)), stem)
    return tickers


def _invert_mapping(tickers: dict[PurePath, str]) -> dict[str, list[PurePath]]:
    groups: dict[str, list[PurePath]] = {}
    for name, ticker in tickers.items():
        groups.setdefault(ticker, []).append(name)
    return groups


def _is_partitioned(
    collection: Collection, groups: dict[str, list[PurePath]], stocks: Sequence[str]
) -> bool:
    """Decide from the first files of two groups whether the files name their own tickers."""
    names = [files[0] for files in groups.values()][:2]
    has_partition_names = all(map(_is_partition_name, groups))
    has_common_name = len(groups) == 1 < len(collection.names)
    try:
        panels = [_probe_file(collection, name) for name in names]
    except InputError:  # Reading the files reports the fault.
        return has_partition_names or has_common_name
    first, last = panels[0], panels[-1]
    is_long = first.label_indices is not None
    is_wide = all(UNNAMED in panel.columns for panel in panels)
    if any(map(_has_repeated_dates, panels)) or match_labels(stocks, first.labels):
        return True
    if len(panels) == 1:
        return (has_partition_names or has_common_name) and (is_wide or is_long)
    # With `column`, the headings of a wide table are fields.
    has_tickers = max(len(first.labels), len(last.labels)) > 1 and not (
        is_wide and collection.ref.column
    )
    if not np.intersect1d(first.dates.unique, last.dates.unique).size:
        year = str(first.dates.unique[len(first.dates.unique) // 2])[:4]
        is_part = year in names[0].as_posix() or GENERATED_NAME.fullmatch(_get_stem(names[0]))
        return has_tickers or (has_partition_names and bool(is_part))
    if is_long:
        is_numbered = len({re.sub(r"\d+", "", ticker) for ticker in groups}) == 1
        is_named_after_label = any(label in names[0].name for label in first.labels)
        return (has_partition_names or is_numbered) and not is_named_after_label
    return has_tickers and (has_partition_names or set(first.labels).isdisjoint(last.labels))


def _probe_file(collection: Collection, name: PurePath) -> Panel:
    """Return a file's panel. Its layout is the same under any date order that fits."""
    sheet = _read_dated_table(collection, name)
    try:
        return detect_panel(sheet)
    except InputError:
        ref = sheet.ref.model_copy(update={"date_order": "dmy"})
        return detect_panel(replace(sheet, ref=ref))


def _has_repeated_dates(panel: Panel) -> bool:
    """Return whether a long table has several tickers on one date."""
    if panel.label_indices is None:
        return False
    pairs = panel.dates.indices * len(panel.labels) + panel.label_indices
    return len(np.unique(pairs)) > len(panel.dates.unique)
