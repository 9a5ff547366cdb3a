import datetime
import pickle
import subprocess
import sys

import pytest
from pydantic import ValidationError

from portexplain import limits
from portexplain.config import Spec, load_spec, parse_spec
from portexplain.config.errors import convert_validation_error
from portexplain.errors import InputError
from tests.config.policies import (
    CONSTRAINT_LINE,
    OBJECTIVE_LINE,
    get_error_message,
    make_policy_text,
    make_spec,
)

TICKERS = ("7203", "ON", "NO", "0700", "1E10", "TRUE", "NULL", "1_000", "0x1F", "BRK.B", "2330.10")


def test_tickers_are_not_converted_to_numbers_or_booleans():
    listed = ", ".join(TICKERS)
    caps = ", ".join(f"{ticker}: 0.1" for ticker in TICKERS)
    spec = make_spec(
        data=f"universe: [{listed}]",
        backtest=f"initial: {{{caps}}}",
        constraint=f"{{type: MaxWeights, limit: {{{caps}}}}}",
        extra_sections=f"attribution: {{stocks: [{listed}]}}\n"
        "checks: [{metric: sharpe, player: 0700, min: 0}]",
    )
    assert spec.data.universe == spec.attribution.stocks == TICKERS
    assert tuple(spec.backtest.initial) == tuple(spec.terms["mine"].arguments["limit"]) == TICKERS
    assert spec.checks[0].player == "0700"


@pytest.mark.parametrize(
    ("written", "days"),
    [("90d", 90), ("4w", 28), ("6mo", 182.62), ("2y", 730.48), ("1.5Y", 547.86)],
)
def test_durations_are_calendar_time(written, days):
    spec = parse_spec(make_policy_text().replace("90d", written))
    assert spec.backtest.min_history == datetime.timedelta(days=days)


def test_players_follow_the_defaults_of_their_section():
    assert make_spec(objective="{type: TransactionCost, a: 1e-4}").term_players == ()
    assert make_spec(objective="{type: ReturnsForecast, optional: true}").term_players == ("mine",)
    assert make_spec(constraint="{type: LongOnly}").term_players == ("mine",)
    assert make_spec(constraint="{type: LongOnly, optional: false}").term_players == ()
    with_when_off = "{type: LeverageLimit, limit: 1, when_off: {limit: 2}}"
    assert make_spec(constraint=with_when_off).term_players == ("mine",)


def test_when_off_replaces_only_the_arguments_it_names():
    spec = make_spec(
        objective="{type: HoldingCost, short_fees: 2, weight: 3, when_off: {weight: 1}}"
    )
    off = spec.terms["mine"].get_absent_variant()
    assert (off.weight, off.arguments) == (1, {"short_fees": 2})
    assert spec.term_players == ("mine",)
    assert spec.terms["risk"].get_absent_variant() is None


def test_cost_terms_are_charged_at_weight_one_unless_costs_replaces_them():
    trading = "{type: TcostModel, a: 1e-4, weight: 3, optional: true}"
    [charged] = make_spec(objective=trading).charged_costs.values()
    assert (charged.type, charged.weight, charged.arguments) == ("TransactionCost", 1, {"a": 1e-4})
    assert make_spec(objective=trading, backtest="costs: {}").charged_costs == {}


@pytest.mark.parametrize(
    ("term", "expected_text"),
    [
        ("{type: MaxWeight, limit: 1}", "Did you mean `MaxWeights`"),
        ("{type: maxweights, limit: 1}", "Did you mean `MaxWeights`"),
        ("{type: MaxWeights, limt: 1}", "Did you mean `limit`"),
        ("{typ: MaxWeights, limit: 1}", "Did you mean `type`"),
        ("{type: MaxWeights, limit:1}", "space after the colon"),
        ("{type: MaxWeights}", "needs `limit`"),
        ("{type: MaxWeights, limit: 5%}", "0.05 for 5%"),
        ("{type: MaxWeights, limit: .nan}", "expected a number"),
        ("{type: MaxWeights, limit: true}", "expected a number"),
        ("{type: MaxWeights, limit: [1, 2]}", "found a list"),
        ("{type: MaxWeights, limit: caps.csv}", "{file: caps.csv}"),
        ("{type: MaxWeights, limit: {fil: caps.csv}}", "Did you mean `file`"),
        ("{type: MaxWeights, limit: {file: a.csv, colum: x}}", "Did you mean `column`"),
        ("{type: MaxWeights, limit: {type: HistoricalCovariance}}", "does not fit"),
        ("{type: MaxWeights, limit: 0,25}", "decimal point"),
        ("{type: MinCashBalance, c_min: 50,000}", "thousands"),
        ("{type: MaxWeights, limit: 1, weight: 2}", "SoftConstraint"),
        ("{type: MaxWeights, max: 1}", "its own arguments"),
        ("{type: MaxWeights, limit: 1, optional: no}", "true or false"),
        ("{type: MaxWeights, limit: 1, when_off: {limt: 2}}", "Did you mean `limit`"),
        ("{type: MaxWeights, limit: 1, when_off: {limit: 2}, optional: false}", "is a player"),
        ("{type: TurnoverLimit, delta: -0.1}", "at least 0"),
        ("{type: FullCovariance}", "Give it a `max`"),
        ("{type: FullCovariance, max: {type: AnnualizedVolatility, annualized_vol: 12}}", "12%"),
        ("{type: ParticipationRateLimit}", "needs volumes"),
        ("{type: MarketNeutral}", "needs volumes"),
        ("{type: NoTrade, asset: AAA, periods: [2021-02-30]}", "not a date"),
        ("LongOnly", "{type: LongOnly}"),
    ],
)
def test_invalid_constraint_error_has_line_and_hint(term, expected_text):
    message = get_error_message(make_policy_text(constraint=term))
    assert message.startswith(f"policy.yaml:{CONSTRAINT_LINE}: policy.constraints.mine")
    assert expected_text in message


@pytest.mark.parametrize(
    ("term", "expected_text"),
    [
        ("{type: LongOnly}", "Move it to `constraints`"),
        ("{type: FullCovariance, weight: -5}", "already subtracts"),
        ("{type: FullCovariance, max: 1}", "belongs under `constraints`"),
        ("{type: CashReturn}", "include_cash_return"),
        ("{type: HoldingCost}", "short_fees"),
        ("{type: TransactionCost, b: 1}", "needs volumes"),
        ("{type: TransactionCost, b: 1, volume_hat: 1e8}", "needs volumes"),
        ("{type: TransactionCost, when_off: {b: 1}}", "needs volumes"),
        ("{type: TransactionCost, exponent: 2}", "without `b`"),
        ("{type: FactorModelCovariance, F: {file: f.csv}}", "both `F` and `d`"),
        ("{type: FactorModelCovariance, num_factors: 2.5}", "whole number"),
        ("{type: ReturnsForecast, r_hat: {type: HistoricalMeanReturn, half_life: 6m}}", "6mo"),
        (
            "{type: SoftConstraint, constraint: {type: NoTrade, asset: A, periods: 2021-06-01}}",
            "soften",
        ),
    ],
)
def test_invalid_objective_term_error_has_line_and_hint(term, expected_text):
    message = get_error_message(make_policy_text(objective=term))
    assert message.startswith(f"policy.yaml:{OBJECTIVE_LINE}: policy.objective.mine")
    assert expected_text in message


@pytest.mark.parametrize(
    ("old", "new", "line", "expected_text"),
    [
        ("backtest:", "backtests:", 2, "Did you mean `backtest`"),
        ("min_history: 90d", "rebalance: montly", 2, "Did you mean `monthly`"),
        ("start: 2021-06-01, ", "", 2, "`start` is missing"),
        ("2021-06-01", "06/01/2021", 2, "such as 2022-01-31"),
        ("2021-06-01", "2021-07-01", 2, "not after"),
        ("    risk:", "    alpha:", 6, "repeated from line 5"),
        ("    risk:", "\trisk:", 6, "tabs"),
        ("    leverage:", "    risk:", 9, "rename one"),
        ("weight: 5}", "weight: 5", 8, "starts on line 6"),
        ("weight: 5", "weight: !!python/name:os.system ''", 6, "tag"),
        ("  constraints:", "  terminal: cash\n  constraints:", 8, "`horizon` above 1"),
        ("\n\n", "\nchecks: [{metric: sharpe}]\n", 12, "`min` or `max`"),
        ("\n\n", "\n---\ndata: {}\n", 12, "second YAML document"),
    ],
)
def test_invalid_document_error_has_line_and_hint(old, new, line, expected_text):
    message = get_error_message(make_policy_text().replace(old, new))
    assert message.startswith(f"policy.yaml:{line}:")
    assert expected_text in message


def test_per_share_costs_and_whole_shares_need_prices():
    for parts in (
        {"objective": "{type: StocksTransactionCost, b: null}"},
        {"backtest": "round_trades: true"},
    ):
        assert "needs prices" in get_error_message(
            make_policy_text(**parts).replace("prices:", "returns:")
        )


def test_multiple_errors_are_reported_together():
    message = get_error_message(make_policy_text("{type: Nope}", "{type: LongOnly, limit: 1}"))
    assert len(message.splitlines()) == 2


FULL_DOCUMENT = {
    "data": {
        "sample": "dow-2014",
        "universe": ["A", "B"],
        "cash_rate": {"file": "r.csv", "unit": "percent"},
    },
    "backtest": {
        "start": "2021-06-01",
        "end": "2021-06-15",
        "initial": {"A": 0.1},
        "costs": {"t": {"type": "TransactionCost", "b": 1}},
    },
    "policy": {
        "horizon": 2,
        "terminal": "cash",
        "benchmark": {"A": 1},
        "objective": {
            "worst": {"type": "WorstCaseRisk", "riskmodels": [{"type": "FullCovariance"}]},
            "fit": {
                "type": "FactorModelCovariance",
                "F": {"x": ["A"]},
                "d": 1,
                "Sigma_F": {"x": {"x": 1}},
            },
            "soft": {"type": "SoftConstraint", "constraint": {"type": "NoCash"}, "weight": 2},
        },
        "constraints": {
            "hold": {
                "type": "NoTrade",
                "asset": "A",
                "periods": [{"from": "2021-06-02", "to": "2021-06-03"}],
            },
            "vol": {"type": "FullCovariance", "max": {"file": "v.csv"}, "when_off": {"max": 1}},
        },
    },
    "attribution": {
        "stocks": ["A"],
        "metrics": ["sharpe"],
        "groups": {"g": ["A"]},
        "order": [["A"]],
    },
    "checks": [{"metric": "sharpe", "min": 0, "player": "A"}],
}
INVALID_VALUES = (
    None,
    "",
    "x",
    -1,
    "1e999",
    [],
    [None],
    [["A"]],
    {},
    {"type": None},
    {"file": []},
    {"a": {}},
)


def iter_mutations(value):
    """Yield copies of `value` with each node in turn replaced by each of INVALID_VALUES."""
    yield from INVALID_VALUES
    if isinstance(value, dict):
        yield from (value | {key: each} for key in value for each in iter_mutations(value[key]))
    elif isinstance(value, list):
        yield from ([each, *value[1:]] for each in iter_mutations(value[0]))


def test_invalid_value_at_any_path_raises_only_validation_errors():
    Spec.model_validate(FULL_DOCUMENT)
    rejected_count = 0
    for document in iter_mutations(FULL_DOCUMENT):
        try:
            Spec.model_validate(document).compute_fingerprint()
        except ValidationError as error:
            rejected_count += 1
            assert not any(
                "Error" in str(config_error) for config_error in convert_validation_error(error)
            )
    assert rejected_count > 500


def test_anchors_and_merges_are_expanded():
    spec = parse_spec(
        make_policy_text(constraint="{<<: *base, limit: 2}").replace(
            "leverage: {", "leverage: &base {"
        )
    )
    assert (spec.terms["mine"].type, spec.terms["mine"].arguments) == (
        "LeverageLimit",
        {"limit": 2},
    )


def test_oversized_documents_are_rejected(tmp_path):
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 30)]
    assert "aliases expanded" in get_error_message("\n".join(["l0: &l0 x", *levels]))
    assert "nested" in get_error_message("data: " + "[" * 200)
    chain = [f"l{n}: &l{n} [*l{n - 1}]" for n in range(1, 100)]
    assert "nested" in get_error_message("\n".join(["l0: &l0 x", *chain]))
    assert "characters long" in get_error_message("data: " + "1" * 2000)
    assert "no anchor" in get_error_message("data: &self [*self]")
    path = tmp_path / "huge.yaml"
    path.write_text(make_policy_text() + "#" * limits.MAX_POLICY_FILE_BYTES)
    with pytest.raises(InputError, match="exceeds the limit"):
        load_spec(path)


def test_bom_and_crlf_are_accepted_and_utf16_is_rejected(tmp_path):
    plain, windows = tmp_path / "plain.yaml", tmp_path / "windows.yaml"
    plain.write_text(make_policy_text())
    windows.write_bytes(make_policy_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_spec(windows).compute_fingerprint() == load_spec(plain).compute_fingerprint()
    windows.write_bytes(make_policy_text().encode("utf-16"))
    with pytest.raises(InputError, match="Save it as UTF-8"):
        load_spec(windows)


def test_fingerprint_ignores_explicit_defaults_checks_and_directory(tmp_path):
    def compute_fingerprint(term, directory=None, **parts):
        return make_spec(directory, objective=term, **parts).compute_fingerprint()

    plain = compute_fingerprint("{type: ReturnsForecast}")
    explicit = "{decay: 1.0, r_hat: {type: HistoricalMeanReturn}, weight: 1, type: ReturnsForecast}"
    assert (
        compute_fingerprint(explicit, tmp_path, extra_sections="checks: [{metric: sharpe, min: 0}]")
        == plain
    )
    assert compute_fingerprint("{type: ReturnsForecast, decay: 0.9}") != plain
    assert compute_fingerprint("{type: ReturnsForecast, weight: 2}") != plain
    assert compute_fingerprint("{type: ReturnsForecast}", backtest="value: 5") != plain


def test_pickled_spec_keeps_line_numbers():
    spec = make_spec(constraint="{type: MaxWeights, limit: {file: caps.csv}}")
    copy = pickle.loads(pickle.dumps(spec))
    assert copy == spec
    assert copy.get_location("policy", "constraints", "mine") == f"policy.yaml:{CONSTRAINT_LINE}"
    assert [ref.path.name for ref in copy.list_files()] == ["prices.csv", "caps.csv"]


def test_loading_imports_no_numerics():
    script = (
        "import sys, portexplain.config as config; "
        f"config.parse_spec({make_policy_text()!r}).compute_fingerprint(); "
        "print({'numpy', 'pandas', 'cvxportfolio'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
