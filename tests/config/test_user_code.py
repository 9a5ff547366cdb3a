import pickle
import shutil
import sys

import cvxportfolio as cvx
import pytest

from portexplain.config import parse_spec
from portexplain.config.build import build_term
from portexplain.config.python_policy import build_policy
from portexplain.errors import InputError
from tests.config.policies import OBJECTIVE_LINE, make_policy_text, make_spec
from tests.support import STOCKS

USER_MODULE_SOURCE = """
import cvxportfolio as cvx
import helpers.numbers
from helpers import numbers


class Echo(cvx.costs.Cost):
    def __init__(self, **arguments):
        from helpers.late import WORD

        self.received = arguments | {"level": numbers.LEVEL, "word": WORD}


class Momentum(cvx.ReturnsForecast):
    pass


class Fees(cvx.HoldingCost):
    pass


class Broken(cvx.costs.Cost):
    def __init__(self):
        helpers.numbers.LEVEL / 0


def build(present):
    return cvx.Uniform() if "rebalance" in present else cvx.Hold()


def forgetful(present):
    cvx.Hold()
"""


class MarketTables:
    stocks, cash_key = STOCKS, "cash"


@pytest.fixture
def code_directory(tmp_path):
    directory = tmp_path / "desk"
    (directory / "helpers").mkdir(parents=True)
    (directory / "desk.py").write_text(USER_MODULE_SOURCE)
    (directory / "helpers" / "numbers.py").write_text("LEVEL = 1")
    (directory / "helpers" / "late.py").write_text("from .numbers import LEVEL\nWORD = 'x' * LEVEL")
    return directory


def get_received_arguments(spec):
    return build_term(spec.terms["mine"], MarketTables).received


def make_python_spec(directory, reference):
    text = make_policy_text().partition("policy:")[0]
    text += f"policy: {{python: '{reference}', players: [rebalance]}}"
    return parse_spec(text, directory / "policy.yaml")


def test_argument_types_are_inferred_from_syntax(code_directory):
    arguments = (
        "a: 2, b: 1e-4, c: true, d: '7203', e: 0700, f: 90d, g: [x, 1], h: {AAA: 1, default: 0}"
    )
    seen = get_received_arguments(
        make_spec(code_directory, objective=f"{{type: desk:Echo, {arguments}}}")
    )
    assert [seen[key] for key in "abcdeg"] == [2, 1e-4, True, "7203", "0700", ["x", 1]]
    assert (seen["f"].days, seen["h"].tolist()) == (90, [1, 0, 0, 0])


def test_pickled_spec_imports_its_code_without_the_source_files(code_directory):
    (code_directory / "helpers" / "numbers.py").write_text("LEVEL = 3")
    pickled = pickle.dumps(make_spec(code_directory, objective="{type: desk:Echo}"))
    shutil.rmtree(code_directory)
    assert get_received_arguments(pickle.loads(pickled)) == {"level": 3, "word": "xxx"}
    assert not {"desk", "helpers"} & set(sys.modules)


def test_two_versions_of_a_module_can_be_used_at_once(code_directory):
    old = make_spec(code_directory, objective="{type: desk:Echo}")
    (code_directory / "helpers" / "numbers.py").write_text("LEVEL = 2")
    new = make_spec(code_directory, objective="{type: desk:Echo}")
    assert [get_received_arguments(spec)["level"] for spec in (old, new, old)] == [1, 2, 1]
    assert old.terms["mine"].compute_key() != new.terms["mine"].compute_key()


@pytest.mark.parametrize("file", ["desk.py", "helpers/late.py"])
def test_the_fingerprint_covers_the_module_and_its_imports(code_directory, file):
    before = make_spec(code_directory, objective="{type: desk:Echo}").compute_fingerprint()
    (code_directory / "unused.py").write_text("x = 1")
    assert make_spec(code_directory, objective="{type: desk:Echo}").compute_fingerprint() == before
    (code_directory / file).write_text((code_directory / file).read_text() + "\n# revised")
    assert make_spec(code_directory, objective="{type: desk:Echo}").compute_fingerprint() != before


def test_an_installed_module_is_found_and_fingerprinted(code_directory, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(code_directory)
    (code_directory / "installed_terms.py").write_text("from cvxportfolio import LongOnly as Mine")
    spec = make_spec(tmp_path, constraint="{type: installed_terms:Mine}")
    assert isinstance(build_term(spec.terms["mine"], MarketTables), cvx.LongOnly)
    (code_directory / "installed_terms.py").write_text("from cvxportfolio import NoCash as Mine")
    assert parse_spec(spec.text, spec.path).compute_fingerprint() != spec.compute_fingerprint()


def test_the_base_class_decides_the_sign_and_the_charge(code_directory):
    specs = [
        make_spec(code_directory, objective=f"{{type: desk:{n}}}")
        for n in ("Momentum", "Fees", "Echo")
    ]
    assert [spec.terms["mine"].is_return for spec in specs] == [True, False, False]
    assert [list(spec.charged_costs) for spec in specs] == [[], ["mine"], []]


@pytest.mark.parametrize(
    "parts",
    [
        {"objective": "{type: trap:Term}"},
        {"objective": "{type: ReturnsForecast, r_hat: {type: trap:Term}}"},
        {"objective": "{type: ReturnsForecast, when_off: {r_hat: {type: trap:Term}}}"},
        {"objective": "{type: WorstCaseRisk, riskmodels: [{type: trap:Term}]}"},
        {"constraint": "{type: FullCovariance, max: {type: trap:Term}}"},
        {"backtest": "costs: {fees: {type: trap:Term}}"},
        {"policy": "benchmark: {type: trap:Term}"},
        {"policy": "python: trap:build"},
    ],
)
def test_no_python_rejects_code_at_every_key(tmp_path, parts):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="allow_python=False"):
        parse_spec(make_policy_text(**parts), tmp_path / "policy.yaml", allow_python=False)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("term", "expected_text"),
    [
        ("{type: dsk:Echo}", "Did you mean `desk`"),
        ("{type: desk.py:Echo}", "no directory or .py"),
        ("{type: desk:Eco}", "Did you mean `Echo`"),
        ("{type: desk:Broken}", r"desk\.py:24: desk:Broken raised ZeroDivisionError"),
        ("{type: desk:Momentum, speed: 1}", f"policy.yaml:{OBJECTIVE_LINE}: .*'speed'"),
        ("{type: cvxportfolio:LongOnly}", "must derive from"),
    ],
)
def test_errors_in_user_code_raise_input_error(code_directory, term, expected_text):
    with pytest.raises(InputError, match=expected_text):
        get_received_arguments(make_spec(code_directory, objective=term))


def test_a_syntax_error_is_found_without_running_anything(code_directory):
    (code_directory / "helpers" / "late.py").write_text("x = 1\ny = (")
    with pytest.raises(InputError, match=r"late\.py:2"):
        make_spec(code_directory, objective="{type: desk:Echo}")


def test_a_python_policy_is_built_from_the_present_players(code_directory):
    spec = make_python_spec(code_directory, "desk:build")
    assert spec.term_players == ("rebalance",)
    assert isinstance(build_policy(spec.policy.python, frozenset({"rebalance"}), ""), cvx.Uniform)
    assert isinstance(build_policy(spec.policy.python, frozenset(), ""), cvx.Hold)
    with pytest.raises(InputError, match="returned NoneType"):
        build_policy(
            make_python_spec(code_directory, "desk:forgetful").policy.python, frozenset(), ""
        )
