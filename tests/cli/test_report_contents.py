"""A report holds the policy's hash, no absolute path and, only on request, the policy's text."""

import hashlib

import pytest

import portexplain
from portexplain.analysis.provenance import remove_input_directories, shorten_paths
from portexplain.report.junit import render_junit
from portexplain.report.output import render
from portexplain.report.plot import render_plot
from tests.support import REPO, make_random_prices, run_cli, write_policy

COMMENT = "# proprietary ``` </pre><script>"
TITLE = "Q3 -> <b>[red]review $x^$"
TEXT_FORMATS = ("table", "json", "markdown", "html")


@pytest.fixture
def policy(tmp_path):
    path = write_policy(tmp_path, make_random_prices(tuple("ABCDEF")))
    path.write_bytes(f"{COMMENT}\r\n{path.read_text()}".encode("utf-8-sig"))
    return path


@pytest.mark.parametrize("command", ["attribute", "backtest", "select", "benchmark", "diff"])
def test_text_and_title_are_added_only_on_request(command, policy):
    arguments = [command, policy, "--format", "json"]
    arguments += {"diff": [policy], "benchmark": ["--estimator", "permutation"]}.get(command, [])
    requested = run_cli(*arguments, "--include-policy", "--title", TITLE).json
    assert requested["title"] == TITLE
    assert requested["provenance"]["policies"]["policy.yaml"].startswith(COMMENT)
    default = run_cli(*arguments)  # for attribute, from the cache
    digest = hashlib.sha256(policy.read_bytes()).hexdigest()
    assert default.json["provenance"]["policy_hashes"] == {"policy.yaml": digest}
    for text in ("proprietary", "review", policy.parent.name):
        assert text not in default.out


@pytest.mark.parametrize("output_format", TEXT_FORMATS)
def test_every_format_holds_the_hash_and_no_absolute_path(output_format, policy):
    default = render(portexplain.backtest(policy), output_format)
    assert hashlib.sha256(policy.read_bytes()).hexdigest() in default
    assert "proprietary" not in default
    assert policy.parent.name not in default
    assert "proprietary" in render(portexplain.backtest(policy, include_policy=True), output_format)


def test_title_and_policy_text_are_not_markup(policy):
    result = portexplain.attribute(policy, metrics=["return"], title=TITLE, include_policy=True)
    assert render(result).startswith(f"{TITLE}\n")
    page, markdown = render(result, "html"), render(result, "markdown")
    assert "<h1>Q3 -&gt; &lt;b&gt;[red]review $x^$</h1>" in page
    assert "</pre><script>" not in page
    assert markdown.startswith(r"## Q3 -\> \<b\>\[red\]review \$x^\$")
    assert f"````yaml\n{COMMENT}\n" in markdown
    assert 'name="Q3 -&gt; &lt;b&gt;' in render_junit(result)
    assert b"[red]review $x^$" in render_plot(result, "svg")


def test_versions_with_one_file_name_are_distinguished_by_directory(tmp_path):
    paths = []
    for name, backtest in {"old": {}, "new": {"initial": "equal"}}.items():
        (tmp_path / name).mkdir()
        paths.append(write_policy(tmp_path / name, backtest=backtest))
    result = portexplain.diff(*paths)
    assert result.title == "old/policy.yaml -> new/policy.yaml"
    assert len(set(result.provenance.policy_hashes.values())) == 2
    assert tmp_path.name not in render(result, "json")


def test_recorded_runs_are_named_without_their_directory():
    files = [REPO / "sample_configs" / f"runs_{name}.csv" for name in ("old", "new")]
    options = ["--key", "account", "--outcome", "volatility", "--format=json", "--title", TITLE]
    document = run_cli("diff-runs", *files, *options).json
    assert [document[key] for key in ("old", "new", "title")] == [*(f.name for f in files), TITLE]


def test_quoted_error_loses_its_directories(policy):
    message = f"{policy.parent / 'prices.csv'}: there is no stock called Z"
    actual = remove_input_directories(message, [portexplain.load_spec(policy)])
    assert actual == "prices.csv: there is no stock called Z"


def test_relative_paths_are_kept_and_distinct_from_shortened_ones():
    assert shorten_paths(["a.csv", "/x/y/a.csv", "b/c.csv"]) == ["a.csv", "y/a.csv", "b/c.csv"]
