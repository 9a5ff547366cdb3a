"""Market indices among a file's stocks, which may be a benchmark or may be meant to be traded."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from portexplain.config.data_models import Data, FileRef
from portexplain.data.cash_columns import may_be_cash
from portexplain.formatting import format_list
from portexplain.io.parsing import headers
from portexplain.io.parsing.selection import StockSelection, select_stocks
from portexplain.io.parsing.sheet import make_file_error


def find_indices_among_stocks(labels: Sequence[str]) -> list[str]:
    """Return the labels such as ^GSPC or SPX Index, unless every label is one."""
    indices = list(filter(headers.MARKET_INDEX_PATTERN.search, labels))
    return indices if len(indices) < len(labels) else []


def select_traded_stocks(ref: FileRef, data: Data, notes: list[str]) -> Iterator[StockSelection]:
    """Yield the selections of `select_stocks` under `data.indices`, and append to `notes`."""
    selections = select_stocks(ref, data.universe, data.since)
    if data.universe is not None or data.indices == "trade":
        yield from selections
        return
    indices: list[str] = []
    has_stocks = False
    for selection in selections:
        labels = selection.stock_by_label
        indices += filter(headers.MARKET_INDEX_PATTERN.search, labels)
        kept = {label: stock for label, stock in labels.items() if label not in indices}
        has_stocks |= not all(map(may_be_cash, kept))
        if data.indices is None:
            yield selection
        elif kept:
            yield replace(selection, stock_by_label=kept)
    if not indices:
        return
    names = format_list(indices)
    if data.indices == "ignore" and not has_stocks:
        raise make_file_error(ref, f"it holds only the indices {names}. Remove `indices: ignore`.")
    if data.indices == "ignore":
        notes.append(f"{ref.path.name}: ignored as market indices: {names}.")
    elif has_stocks:
        raise make_file_error(
            ref,
            f"it holds market indices beside stocks: {names}. Add `indices: ignore` to `data` to "
            "leave them out, or `indices: trade` to trade them as stocks.",
        )
