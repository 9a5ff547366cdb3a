"""Writes the reference page of terms: `python -m portexplain.config.manual > docs/terms.md`."""

from collections.abc import Iterator

from portexplain.config import catalog
from portexplain.config.catalog_types import (
    Argument,
    CatalogEntry,
    Default,
    DefaultForecaster,
    TermRole,
)

_INTRODUCTION = """\
# Terms

<!-- Generated: python -m portexplain.config.manual > docs/terms.md -->

Each `type` is the cvxportfolio class of that name and takes that class's arguments. A period is
the time between two rebalancing dates, and money is the currency of `backtest.value`.
[The policy file](policy-file.md#arguments) shows how to write each form of value.
"""
_SECTIONS = {
    "Return forecasts": (TermRole.RETURN,),
    "Risk models and costs": (TermRole.COST,),
    "Constraints": (TermRole.CONSTRAINT,),
    "Forecasters": (
        TermRole.STOCK_FORECAST,
        TermRole.COVARIANCE_FORECAST,
        TermRole.FACTOR_FORECAST,
        TermRole.RISK_LIMIT,
    ),
    "Benchmarks": (TermRole.BENCHMARK,),
    "Trading rules": (TermRole.RULE,),
}


def render_terms_page() -> str:
    lines = [_INTRODUCTION]
    for title, roles in _SECTIONS.items():
        lines.append(f"## {title}\n")
        for name, entry in catalog.CATALOG.items():
            if entry.role in roles:
                lines += _render_entry(name, entry)
    lines += ["## Unsupported classes\n", "| Class | Reason |", "|---|---|"]
    for reason in dict.fromkeys(catalog.UNAVAILABLE.values()):
        names = [f"`{name}`" for name, each in catalog.UNAVAILABLE.items() if each == reason]
        lines.append(f"| {', '.join(names)} | {reason[0].upper()}{reason[1:]} |")
    return "\n".join(lines)


def _render_entry(name: str, entry: CatalogEntry) -> Iterator[str]:
    aliases = [
        f" Also named `{alias}`." for alias, target in catalog.ALIASES.items() if target == name
    ]
    yield f"### {name}\n\n{entry.summary}{''.join(aliases)}\n"
    if entry.arguments:
        yield "| Argument | Unit | Default | Value |\n|---|---|---|---|"
        for key, argument in entry.arguments.items():
            default = _format_default(argument)
            yield f"| `{key}` | {argument.unit} | {default} | {argument.kind.value} |"
        yield ""


def _format_default(argument: Argument) -> str:
    default = argument.default
    if isinstance(default, DefaultForecaster):
        return f"`{default.type}`" + (f" over {default.rolling}" if default.rolling else "")
    if default is Default.REQUIRED:
        return "required"
    return f"{default:g}" if isinstance(default, float) else str(default).lower()


if __name__ == "__main__":
    print(render_terms_page())
