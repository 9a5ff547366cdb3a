"""Serialise figures as PNG or SVG. Equal figures give identical bytes."""

import re
from io import BytesIO
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from portexplain.report.charts.style import TOOLTIP_URL_PREFIX, use_chart_style
from portexplain.report.document import escape_control_characters

PNG_DPI = 192
_FONT_FAMILY = "system-ui, -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif"
_FONT_FAMILY_DECLARATION = re.compile(r"font-family: [^;]*;? ?")
_COORDINATE = re.compile(r"\d+\.\d{3,}")
_URL = re.compile(r"url\(#\w+\)")
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


@use_chart_style()
def render_png(figure: Figure) -> bytes:
    """Return `figure` as a PNG file at `PNG_DPI`."""
    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=PNG_DPI, metadata={"Software": None})
    return buffer.getvalue()


@use_chart_style()
def render_svg(figure: Figure, id_prefix: str = "id") -> str:
    """Return `figure` as an <svg> element, valid both as a file and inline in HTML.

    Text remains text, in the viewer's sans-serif font. The figure's label becomes the accessible
    name, and each URL from `style.encode_tooltip` becomes a <title>.

    Args:
        id_prefix: The prefix of every id. It must differ between the SVGs of one HTML page.
    """
    for axes in figure.axes:
        for axis in (axes.xaxis, axes.yaxis):
            if not axis.get_label_text():
                axis.set_label_coords(0, 0)  # an automatic position measures every tick label
    buffer = BytesIO()
    # Unlike savefig, print_svg does not draw the figure a second time to compute its layout.
    FigureCanvasSVG(figure).print_svg(buffer, metadata=_NO_METADATA)
    root = ElementTree.fromstring(buffer.getvalue())
    for element in root.iter():
        _remove_namespaces(element)
        _round_coordinates(element)
    _convert_tooltips(root)
    _renumber_ids(root, id_prefix)
    _move_styles_to_root(root)
    root.attrib |= {
        "xmlns": "http://www.w3.org/2000/svg",
        "role": "img",
        "aria-label": escape_control_characters(str(figure.get_label())),
    }
    ElementTree.indent(root, space="")
    return ElementTree.tostring(root, encoding="unicode")


def _remove_namespaces(element: Element) -> None:
    """Remove the prefixes that an HTML parser does not resolve. SVG 2 allows a plain `href`."""
    element.tag = element.tag.rpartition("}")[2]
    element.attrib = {name.rpartition("}")[2]: value for name, value in element.items()}


def _round_coordinates(element: Element) -> None:
    """Round to 0.01 points, so that rounding error in the layout solver cannot change the bytes."""
    for name in ("d", "x", "y", "width", "height", "transform"):
        if value := element.get(name):
            element.set(name, _COORDINATE.sub(lambda match: f"{float(match[0]):.2f}", value))


def _convert_tooltips(root: Element) -> None:
    for link in root.findall(".//a"):
        if (url := link.get("href", "")).startswith(TOOLTIP_URL_PREFIX):
            title = Element("title")
            title.text = unquote(url.removeprefix(TOOLTIP_URL_PREFIX))
            link.tag, link.attrib = "g", {}
            link.insert(0, title)


def _renumber_ids(root: Element, id_prefix: str) -> None:
    """Number the ids of markers, clip paths and hatches, and delete the others as unreferenced."""
    references: dict[str, str] = {}
    for element in root.iter():
        old_id = element.attrib.pop("id", None)
        if old_id and element.tag in ("path", "clipPath", "pattern"):
            element.set("id", new_id := f"{id_prefix}-{len(references) // 2}")
            references[f"#{old_id}"] = f"#{new_id}"
            references[f"url(#{old_id})"] = f"url(#{new_id})"
    for element in root.iter():
        for name in ("href", "clip-path"):
            if (reference := element.get(name)) in references:
                element.set(name, references[reference])
        if declarations := element.get("style"):
            element.set("style", _URL.sub(lambda match: references[match[0]], declarations))


def _move_styles_to_root(root: Element) -> None:
    """Replace the <style> element, whose `*` selector would apply to a whole HTML page."""
    for definitions in root.findall("defs[style]"):
        root.remove(definitions)
    for text in root.iter("text"):
        text.set("style", _FONT_FAMILY_DECLARATION.sub("", text.get("style", "")))
    root.attrib |= {"stroke-linejoin": "round", "font-family": _FONT_FAMILY}
