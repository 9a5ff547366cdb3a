"""Categorical columns, such as sectors, and their one-hot encoding as factor exposures."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from portexplain.data.labels import match_labels, normalize_label
from portexplain.io.parsing import headers
from portexplain.io.parsing.numbers import is_text_column
from portexplain.io.parsing.records import Records
from portexplain.io.parsing.sheet import format_option

NO_CATEGORY = frozenset(("", "#n/a", "n/a", "null", "nan", "<na>", "-", "--"))
LONG_CODE = re.compile(r"\d{2,}")
INTEGER_CODE = re.compile(r"(-?\d+)(?:[.,]0+)?")


def find_category_column(records: Records, columns: Sequence[int]) -> int | None:
    """Return the one of `columns` that holds categories, or None if they hold numeric exposures."""
    sheet = records.sheet
    if sheet.ref.column is not None:
        columns = [records.get_named_column("column", sheet.ref.column)]
    text = [column for column in columns if is_text_column(sheet, column, records.rows)]
    named = [column for column in text if headers.CATEGORY.search(_get_heading(records, column))]
    numeric = [column for column in columns if column not in text]
    coded = [column for column in numeric if _is_code_column(records, column)]
    exposures = [column for column in numeric if column not in coded]
    candidates = named + coded or ([] if exposures else text)
    if not candidates:
        if len(exposures) == 1 and sheet.ref.column is None:
            _check_not_codes(records, exposures[0])
        return None
    if exposures:
        raise sheet.make_error(
            f"{records.describe_column_choice(candidates + exposures)} For several numeric "
            f"exposures, remove {records.header[candidates[0]]}."
        )
    # A code column and a name column of one classification give the same partition.
    partitions = {
        pd.factorize(read_categories(records, column))[0].tobytes() for column in candidates
    }
    if len(partitions) > 1:
        raise sheet.make_error(records.describe_column_choice(candidates))
    return candidates[0]


def _get_heading(records: Records, column: int) -> str:
    return headers.normalize_name(records.header[column])


def _is_code_column(records: Records, column: int) -> bool:
    """`sector` holds codes, whereas `sector_energy` with only 0 and 1 is an indicator."""
    heading = _get_heading(records, column)
    if not headers.CATEGORY.search(heading) or headers.MEASURE.search(heading):
        return False
    codes = set(read_categories(records, column).dropna()) - {"NA"}
    is_indicator = codes <= {"-1", "0", "1"} and heading not in headers.GROUP
    return not is_indicator and all(map(INTEGER_CODE.fullmatch, codes))


def _may_be_codes(distinct_texts: Collection[str], stock_count: int) -> bool:
    return 1 < len(distinct_texts) < stock_count and all(map(LONG_CODE.fullmatch, distinct_texts))


def _check_not_codes(records: Records, column: int) -> None:
    """Reject repeated integers of two or more digits under a heading that does not explain them."""
    texts, _ = records.sheet.factorize_column(column, records.rows)
    has_codes = _may_be_codes(texts, len(records.rows))
    if has_codes and not headers.MEASURE.search(_get_heading(records, column)):
        name = records.header[column]
        raise records.sheet.make_error(
            f"column {name} may hold codes of categories or one numeric exposure. For categories, "
            f"rename it to `sector`; for an exposure, write "
            f"{format_option(records.sheet.ref, 'column', name)}."
        )


def read_categories(
    records: Records, column: int, spellings: dict[str, str] | None = None
) -> pd.Series:
    """Return each row's category, or None. Spellings that differ in case or spacing are merged.

    Args:
        spellings: The first spelling of each category, updated so that columns can share it.
    """
    texts, indices = records.sheet.factorize_column(column, records.rows)
    spellings = {} if spellings is None else spellings
    categories = []
    for text in texts:
        code = INTEGER_CODE.fullmatch(text)
        name = code[1] if code else " ".join(text.split())
        key = str(int(name)) if code else normalize_label(name).replace(" ", "").rstrip(".")
        categories.append(None if key in NO_CATEGORY else spellings.setdefault(key, name))
    return pd.Series(np.array(categories, dtype=object)[indices], records.rows, dtype=object)


def encode_categories(
    records: Records, column: int, tickers: pd.Series, date_column: int | None
) -> pd.DataFrame:
    """Return one 0/1 column per category, indexed by ticker or by (date, ticker).

    The row of a ticker without a category is NaN.
    """
    table = pd.DataFrame({"ticker": tickers, "category": read_categories(records, column)})
    table = table[table["ticker"] != ""].dropna()
    if table.empty:
        raise records.sheet.make_error(f"column {records.header[column]} has no values.")
    if date_column is not None:
        table["date"] = records.read_dates(date_column, table.index.to_numpy())
    return _encode_table(records, table)


def encode_wide_categories(
    records: Records, date_column: int, stocks: Sequence[str]
) -> pd.DataFrame | None:
    """Encode a table with a column of categories for each stock; return None if it has numbers."""
    sheet, rows = records.sheet, records.rows
    column_by_label = {label: column for column, label in records.header.items()}
    labels = match_labels(stocks, column_by_label)
    columns = {stock: column_by_label[label] for stock, label in labels.items()}
    has_text = {column: is_text_column(sheet, column, rows) for column in columns.values()}
    if not any(has_text.values()):
        last_cells = sheet.get_row(rows[-1])
        texts = {last_cells[column] for column in columns.values()} - {""}
        if sheet.ref.unit is None and _may_be_codes(texts, len(columns)):
            raise sheet.make_error(
                "it may hold codes of categories or one numeric exposure. For categories, give "
                "it the columns `date,ticker,sector`; for an exposure, write "
                f"{format_option(sheet.ref, 'unit', 'fraction')}."
            )
        return None
    if any(any(records.get_texts(column)) for column in has_text if not has_text[column]):
        return None  # Text beside numbers is a fault, which the panel's reader locates.
    dates = records.read_dates(date_column, rows)
    spellings: dict[str, str] = {}
    parts = [
        pd.DataFrame(
            {"ticker": stock, "category": read_categories(records, each, spellings), "date": dates}
        )
        for stock, each in columns.items()
    ]
    return _encode_table(records, pd.concat(parts).dropna())


def _encode_table(records: Records, table: pd.DataFrame) -> pd.DataFrame:
    """Encode the columns ticker, category and optionally date, indexed by the sheet's row."""
    keys = ["date", "ticker"] if "date" in table else ["ticker"]
    table = table.drop_duplicates()
    for row, ticker in table["ticker"][table.duplicated(keys)].items():
        raise records.sheet.make_error(f"{ticker} is listed twice with different values.", row)
    names = list(table["category"].unique())
    if "date" not in table:
        categories = table.set_index("ticker")["category"].rename_axis(None)
    else:
        # Only the dates of a change are kept, since a daily history would repeat the matrix.
        table = table.sort_values("date", kind="stable", ignore_index=True)
        table = table[table["category"] != table.groupby("ticker")["category"].shift()]
        history = table.pivot(index="date", columns="ticker", values="category")
        categories = history.stack().rename_axis([None, None])
    indicators = {name: (categories == name).where(categories.notna()) for name in names}
    return pd.DataFrame(indicators, dtype=float)
