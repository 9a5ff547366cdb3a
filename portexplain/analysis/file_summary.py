"""What `validate` prints about each data file: its use, unit and dating, and its notes."""

import re
from collections.abc import Iterator, Sequence

import pandas as pd

from portexplain.analysis.performance.factor_sources import read_factor_file
from portexplain.config.data_models import FileRef
from portexplain.config.models import Spec
from portexplain.data.arguments import ArgumentTable
from portexplain.data.market import MarketData
from portexplain.formatting import format_count, format_list


def summarize_files(spec: Spec, market: MarketData, notes: Sequence[str]) -> list[str]:
    """Return a line per use of a file, each followed by the `notes` that name it, then the rest."""
    lines, remaining = [], list(notes)
    uses = list(_iter_file_uses(spec, market))
    names = [ref.path.name for _, ref, _ in uses]
    for index, (key, ref, description) in enumerate(uses):
        name = ref.path.name
        lines.append(f"{key}: {name}, {description}.")
        if name not in names[index + 1 :]:
            pattern = re.compile(rf"(?:^|[ (]){re.escape(name)}(?:[,:;)]|\.?(?: |$))")
            lines += [f"  {note}" for note in remaining if pattern.search(note)]
            remaining = [note for note in remaining if not pattern.search(note)]
    return lines + remaining


def _iter_file_uses(spec: Spec, market: MarketData) -> Iterator[tuple[str, FileRef, str]]:
    """Yield the key, the file and a description of its values."""
    data = spec.data
    descriptions = {
        "prices": "money per share on each row's date",
        "returns": f"simple returns, dated at the {data.returns_dated} of each period",
        "volumes": "used as money traded on each row's date",
        "cash_rate": "each rate in force from its date",
        "membership": "in or out of the index from each date",
    }
    for key, description in descriptions.items():
        if isinstance(ref := getattr(data, key), FileRef):
            yield f"data.{key}", ref, description + _format_unit(ref)
    for ref, _, term in dict.fromkeys(spec.list_argument_files()):
        description = _describe_argument(market.argument_tables[ref])
        yield f"Term {term}", ref, description + _format_unit(ref)
    if isinstance(groups := spec.attribution.groups, FileRef):
        yield "attribution.groups", groups, "a group name per stock, undated"
    if (ref := spec.attribution.factors) is not None:
        model = read_factor_file(ref, market, data.returns_dated)
        description = f"{model.method} of factors {format_list(model.names)}"
        yield "attribution.factors", ref, description + _format_unit(ref)


def _format_unit(ref: FileRef) -> str:
    if ref.unit is None:
        return ""
    return f", unit: {ref.unit}" + (f" per {ref.per}" if ref.per else "")


def _describe_argument(table: ArgumentTable) -> str:
    rows, columns = table.frame.shape
    is_dated = isinstance(table.frame.index, pd.DatetimeIndex | pd.MultiIndex)
    dating = "each row in force from its date" if is_dated else "undated"
    return f"{format_count(rows, 'row')} by {format_count(columns, 'column')}, {dating}"
