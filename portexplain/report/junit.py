"""Renders the checks as JUnit XML, which CI systems display as test results."""

from collections import Counter
from xml.etree import ElementTree

from portexplain.report import checks
from portexplain.report.document import escape_control_characters
from portexplain.results.diff import Diff
from portexplain.results.shares import SharesResult

# An inconclusive check fails the build too, but it is an error rather than a failure.
_TAG_BY_STATUS = {"failed": "failure", "inconclusive": "error", "skipped": "skipped"}


def render_junit(result: SharesResult) -> str:
    """Return one test case per warning, outcome and loosened check, and one for an interruption."""
    window = result.evaluated_window
    title = f"{result.title}, {window.start} to {window.end}" if window else result.title
    suite = ElementTree.Element("testsuite", name=escape_control_characters(title))
    name_counts: Counter[str] = Counter()

    def add_case(name: str) -> ElementTree.Element:
        name_counts[name] += 1
        unique_name = name if name_counts[name] == 1 else f"{name} ({name_counts[name]})"
        return ElementTree.SubElement(
            suite,
            "testcase",
            classname="portexplain.checks",
            name=escape_control_characters(unique_name),
        )

    for warning in result.list_warnings() if isinstance(result, Diff) else ():
        ElementTree.SubElement(
            add_case(warning), "skipped", message=escape_control_characters(warning)
        )
    for outcome in result.checks:
        case = add_case(f"{checks.describe_subject(outcome)} {checks.describe_thresholds(outcome)}")
        message = escape_control_characters(checks.describe_outcome(outcome))
        if outcome.status in _TAG_BY_STATUS:
            tag = _TAG_BY_STATUS[outcome.status]
            ElementTree.SubElement(case, tag, message=message, type=outcome.status).text = message
        else:
            ElementTree.SubElement(case, "system-out").text = message
    if result.run.stopped == "interrupted":
        message = "The run was interrupted, so its checks rest on an unfinished estimate."
        case = add_case("the run completes")
        ElementTree.SubElement(case, "error", message=message, type="interrupted").text = message
    for check in result.loosened if isinstance(result, Diff) else ():
        message = escape_control_characters(checks.describe_loosened_check(check))
        ElementTree.SubElement(add_case(message), "skipped", message=message)

    tag_by_attribute = {
        "tests": ".",
        "failures": "failure",
        "errors": "error",
        "skipped": "skipped",
    }
    counts = {
        name: str(len(suite.findall(f"testcase/{tag}"))) for name, tag in tag_by_attribute.items()
    }
    suite.attrib |= counts
    root = ElementTree.Element("testsuites", name="portexplain")
    root.append(suite)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"
