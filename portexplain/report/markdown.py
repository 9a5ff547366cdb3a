"""Renders a document as Markdown for a pull-request comment on GitHub or GitLab."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from portexplain.formatting import format_count
from portexplain.report.document import (
    Block,
    Bullets,
    Cell,
    DisplayRow,
    DisplayTable,
    Document,
    Heading,
    Paragraph,
    escape_control_characters,
    split_listing,
)
from portexplain.report.table_layout import split_table

# The characters that a comment displays without scrolling. Markdown has no bars.
PAGE_WIDTH = 130

# GitHub rejects a comment above 65,536 characters. The rest is for a job's own marker or link.
MAX_LENGTH = 65_000
# Of one paragraph, item or cell, so that a single text cannot displace the others.
MAX_TEXT_LENGTH = 1_500
# Reserved for the paragraph that lists the omissions. Escaping at most quadruples a text.
_NOTICE_LENGTH = 4 * MAX_TEXT_LENGTH + 100
_SEPARATOR = "\n\n"

# An underscore inside a word is not emphasis, and a colon is special only in emoji and links.
_INLINE_SYNTAX = re.compile(r"[\\`*\[\]<>|~$#]|&(?=\S)|{(?=[-+])|(?<![^\W_])_|_(?![^\W_])|:(?=\S)")
_BLOCK_SYNTAX = re.compile(r"^(?=[-+=/])|^\d+(?=[.)]( |$))")
# A word without its closing punctuation. A code span in a table cannot hold | ` or \ literally.
_WORD = re.compile(r"[^\s|`\\]*[^\s|`\\.,;]")
# What the services link after Markdown is parsed, when backslash escapes are gone.
_REFERENCE = re.compile(
    r"""
    [@#][\w"] | \bG[HL]-\d                   # mentions, email addresses, issues
    | [!&$]\d | [~%][\w"] | [\[*]\w+:\S      # GitLab's merge requests, epics, labels and others
    | :// | www\.                            # URLs
    | (?<![^\W_])(?<!\d\.)[0-9a-f]{7,64}\b   # commits, but not the decimals of a number
    """,
    re.VERBOSE | re.IGNORECASE,
)


@dataclass(frozen=True)
class _Part:
    """A piece of the report that can be cut short.

    Attributes:
        render: Returns the Markdown of the first so many items.
        location: The heading or file name by which the notice of omissions refers to the part.
    """

    render: Callable[[int], str]
    item_count: int = 1
    item_noun: str = "paragraph"
    location: str = ""

    @cached_property
    def full_text(self) -> str:
        return self.render(self.item_count)

    def render_within(self, max_length: int) -> tuple[str, int]:
        """Return as many items as fit in `max_length` characters, and the count of the others."""
        if len(self.full_text) <= max_length:
            return self.full_text, 0
        counts = range(1, min(self.item_count, max_length))
        count = bisect_right(counts, max_length, key=lambda count: len(self.render(count)))
        return self.render(count) if count else "", self.item_count - count


def render_markdown(document: Document) -> str:
    """Return at most `MAX_LENGTH` characters. Findings and checks are the last to be cut."""
    header = [f"## {escape_inline(document.title)}", _escape_line(document.subtitle)]
    outcome = list(_iter_block_parts([*document.summary, *document.verdict], "the summary"))
    details = [*_iter_block_parts(document.blocks, "the first section"), *_iter_appendix(document)]
    text = _join_paragraphs([*header, *(part.full_text for part in (*outcome, *details))])
    if len(text) <= MAX_LENGTH:
        return text
    budget = MAX_LENGTH - _NOTICE_LENGTH - len(_join_paragraphs(header))
    outcome_texts, omissions = _fit_parts(outcome, budget)
    detail_texts, detail_omissions = _fit_parts(
        details, budget - len(_join_paragraphs(outcome_texts))
    )
    notice = escape_inline(
        "JSON and HTML hold the whole result. To fit a comment, this report omits "
        f"{', '.join(omissions + detail_omissions)}."
    )
    return _join_paragraphs([*header, *outcome_texts, f"> {notice}", *detail_texts])


def escape_inline(text: str) -> str:
    """Return Markdown that renders as `text`, cut to `MAX_TEXT_LENGTH` characters.

    A word that could be linked becomes a code span, in which neither service looks for references.
    """
    text = escape_control_characters(text)
    if (excess := len(text) - MAX_TEXT_LENGTH) > 0:
        text = f"{text[:MAX_TEXT_LENGTH]} … ({format_count(excess, 'character')} omitted)"
    pieces, start = [], 0
    for word in _WORD.finditer(text):
        if _REFERENCE.search(word[0]):
            pieces += [_escape_syntax(text[start : word.start()]), f"`{word[0]}`"]
            start = word.end()
    return "".join([*pieces, _escape_syntax(text[start:])])


def _escape_syntax(text: str) -> str:
    return _INLINE_SYNTAX.sub(r"\\\g<0>", text)


def _join_paragraphs(texts: Iterable[str]) -> str:
    return _SEPARATOR.join(filter(None, texts)) + "\n"


def _fit_parts(parts: Sequence[_Part], budget: int) -> tuple[list[str], list[str]]:
    """Return the text of each part, within `budget` characters in all, and what was omitted.

    From the shortest part on, each may take an equal share of what is left.
    """
    texts, omitted_counts = [""] * len(parts), [0] * len(parts)
    order = sorted(range(len(parts)), key=lambda index: len(parts[index].full_text))
    for rank, index in enumerate(order):
        share = budget // (len(parts) - rank) - len(_SEPARATOR)
        texts[index], omitted_counts[index] = parts[index].render_within(share)
        budget -= len(texts[index]) + len(_SEPARATOR)
    omissions = [
        f"{format_count(count, part.item_noun)} of {part.location}"
        for part, count in zip(parts, omitted_counts, strict=True)
        if count
    ]
    return texts, omissions


def _iter_block_parts(blocks: Sequence[Block], location: str) -> Iterator[_Part]:
    """Yield a part for each block. `location` applies until the first heading."""
    for block in blocks:
        render = partial(_render_block, block)
        match block:
            case Heading(location):
                yield _Part(render, 1, "heading", location)
            case Paragraph():
                yield _Part(render, 1, "paragraph", location)
            case Bullets(items):
                yield _Part(render, len(items), "item", location)
            case DisplayTable():
                yield _Part(render, max(len(block.rows), 1), "row", location)


def _iter_appendix(document: Document) -> Iterator[_Part]:
    if notes := document.notes:
        yield _Part(partial(_render_notes, notes), len(notes), "note", "this run")
    for name, text in document.listings.items():
        lines = split_listing(text)
        yield _Part(partial(_render_listing, name, lines), len(lines), "line", name)


def _render_notes(notes: Sequence[str], count: int) -> str:
    items = _render_list(notes[:count])
    return f"<details><summary>About this run</summary>\n\n{items}\n\n</details>"


def _render_listing(name: str, lines: Sequence[str], count: int) -> str:
    listing = "\n".join(lines[:count])
    fence = "`" * (1 + max(map(len, ["``", *re.findall("`+", listing)])))
    return f"### {escape_inline(name)}\n\n{fence}yaml\n{listing}\n{fence}"


def _escape_line(text: str) -> str:
    """Also escape what would start a list, a heading or a GitLab quick action."""
    return _BLOCK_SYNTAX.sub(r"\g<0>\\", escape_inline(text.strip()))


def _render_list(items: Sequence[str]) -> str:
    return "\n".join(f"- {_escape_line(item)}" for item in items)


def _render_block(block: Block, count: int) -> str:
    """Render `block` with the first `count` of its items or rows. A table keeps its footer."""
    match block:
        case Heading(text):
            return f"### {escape_inline(text)}"
        case Paragraph(text, "bad" | "warning"):
            return f"> **{escape_inline(text.strip())}**"
        case Paragraph(text):
            return _escape_line(text)
        case Bullets(items):
            return _render_list(items[:count])
        case DisplayTable():
            tables = split_table(replace(block, rows=block.rows[:count]), PAGE_WIDTH)
            return _SEPARATOR.join(map(_render_table, tables))


def _render_table(table: DisplayTable) -> str:
    sections = table.split_sections()
    value_columns = table.columns[1:]
    headers = [sections[0][0], *(column.header for column in value_columns)]
    lines = [
        [escape_inline(header) for header in headers],
        [":--", *("--:" if column.numeric else ":--" for column in value_columns)],
    ]
    for index, (title, rows) in enumerate(sections):
        if index:
            lines.append([f"**{escape_inline(title)}**", *("" for _ in value_columns)])
        lines += [_render_row(row, bold=row.role == "parent") for row in rows]
    lines += [_render_row(row, bold=True) for row in table.footer]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _render_row(row: DisplayRow, bold: bool) -> list[str]:
    cells = [_render_cell(cell, bold) for cell in row.cells]
    if row.role == "child":
        cells[0] = f"&emsp;{cells[0]}"
    return cells


def _render_cell(cell: Cell, bold: bool) -> str:
    text = escape_inline(cell.text.strip())
    if text and (bold or cell.tone in ("bad", "warning")):
        text = f"**{text}**"
    return f"{text} {cell.interval}" if cell.interval else text
