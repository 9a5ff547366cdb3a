"""Synthetic results of any size, with every optional field set."""

import datetime
from itertools import combinations, islice

import numpy as np

from portexplain.results.attribution import Attribution, Bootstrap, Flow, Group, OverTime
from portexplain.results.backtest import Backtest, Holding, MetricValue
from portexplain.results.diff import Diff, EffectCurve, ShareMove, ShareMoves, WindowDiff, Windows
from portexplain.results.result import Provenance, Run, Window
from portexplain.results.selection import Selection, Step
from portexplain.results.shares import (
    CheckOutcome,
    Curves,
    Edit,
    Interaction,
    LoosenedCheck,
    Player,
)
from portexplain.results.values import Metric, MetricInfo, Range, Share

MARKUP_NAMES = (
    "<script>",
    "=1+1",
    "a|b",
    "[red]",
    "$x^$",
    '"><img src=x>',
    "*b* _c_ `d` &amp;",
    "@ES :smile:",
    "back\\|slash",
)
TERMS = ("cap", "turnover_limit")
SHARPE = MetricInfo(name="sharpe", label="Sharpe", percent=False)
METRICS = (
    SHARPE,
    MetricInfo(name="return", label="Return", percent=True),
    MetricInfo(name="drawdown", label="Drawdown", percent=True),
)
MANY_METRICS = METRICS + tuple(
    MetricInfo(
        name=f"m{index}",
        label=f"Information ratio {index}",
        percent=index % 2,
        higher_is_better=index % 3 > 0,
    )
    for index in range(11)
)
DATES = [str(datetime.date(2022, 1, 3) + datetime.timedelta(days=3 * index)) for index in range(41)]
WINDOW = Window(start=DATES[0], end=DATES[-1], periods=40)
RUN = Run(estimator="auto", exact=False, backtests=4000, stopped="budget", engine="kernel")
PROVENANCE = Provenance(
    policies={"policy.yaml": "# </pre><script>alert(1)</script>\ndata:\n  prices: prices.csv\n"},
    data={"prices.csv": "ab" * 32},
    versions={"portexplain": "0.1.0"},
    options={"--budget": "4000"},
)


def generate_tickers(ticker_count):
    return [f"S{index:03}" for index in range(ticker_count)]


def build_check(status, value=0.4, subject=None, scope="policy"):
    observed = Share(value=value, low=value - 0.01, high=value + 0.01)
    return CheckOutcome(
        metric=SHARPE, scope=scope, subject=subject, min=0.5, observed=observed, status=status
    )


def _draw_shares(rng, metrics):
    shares = {}
    for metric in metrics:
        size = 0.01 if metric.percent else 0.1
        value, half_width = size * rng.standard_t(3), size * rng.uniform(0.02, 0.2)
        shares[metric.name] = Share(value=value, low=value - half_width, high=value + half_width)
    return shares


def _draw_values(rng, metrics):
    return {name: share.value for name, share in _draw_shares(rng, metrics).items()}


def _sum_shares(members, name):
    return sum(member.shares[name].value for member in members)


def _draw_curves(rng):
    full, baseline = np.cumprod(1 + rng.normal(0.001, 0.01, (2, len(DATES))), axis=1)
    return Curves(dates=DATES, full=full / full[0], baseline=baseline / baseline[0])


def _build_common_fields(rng, players, metrics):
    pairs = islice(combinations([player.name for player in players[:9]], 2), 0, 30, 2)
    return {
        "run": RUN,
        "window": WINDOW,
        "players": players,
        "metrics": [
            Metric(
                **metric.model_dump(), baseline=0.02, full=0.02 + _sum_shares(players, metric.name)
            )
            for metric in metrics
        ],
        "interactions": [
            Interaction(first=a, second=b, shares=_draw_shares(rng, metrics)) for a, b in pairs
        ],
        "sentences": [f"{player.name} is named in a sentence." for player in players[:9]],
        "curves": _draw_curves(rng),
        "provenance": PROVENANCE,
    }


def build_attribution(stocks=("AAA", "BBB", "CCC"), metrics=METRICS, grouped=False):
    rng = np.random.default_rng(0)
    players = [
        Player(
            name=name,
            kind="constraint" if name in TERMS else "stock",
            shares=(shares := _draw_shares(rng, metrics)),
            leave_one_out=_draw_values(rng, metrics),
            add_one=_draw_values(rng, metrics),
            bootstrap={
                m: Range(low=s.value - 0.02, high=s.value + 0.02) for m, s in shares.items()
            },
            average_weight=None if name in TERMS else max(rng.normal(0, 2 / len(stocks)), 0),
            profit=None if name in TERMS else rng.normal(0, 0.01),
            binds=rng.uniform() if name in TERMS else None,
        )
        for name in (*stocks, *TERMS)
    ]
    members = players[:2]
    group_shares = {
        metric.name: Share(value=_sum_shares(members, metric.name)) for metric in metrics
    }
    group = Group(name="tech", members=[member.name for member in members], shares=group_shares)
    flow = {stock: rng.normal(0, 0.003) for stock in stocks}
    series = {player.name: _draw_series(rng, player.shares["return"].value) for player in players}
    return Attribution(
        title="policy.yaml",
        groups=[group] if grouped else [],
        flows=[Flow(player=TERMS[0], stocks=flow, cash=0.001, costs=-0.002)],
        over_time=OverTime(dates=DATES[:-1], shares=series),
        bootstrap=Bootstrap(resamples=200, block=5),
        checks=[build_check("passed", 0.7, stocks[0], "player")],
        **_build_common_fields(rng, players, metrics),
    )


def _draw_series(rng, total):
    noise = rng.normal(0, 0.001, WINDOW.periods)
    return noise - noise.mean() + total / WINDOW.periods


def build_diff(paths=("policy.constraints.cap", "policy.objective.risk", "backtest.rebalance")):
    rng = np.random.default_rng(1)
    players = [
        Player(
            name=path,
            kind="edit",
            shares=_draw_shares(rng, METRICS),
            edits=[Edit(path=path, old="{type: MaxWeights, limit: 0.1}", new="limit: 0.01")],
        )
        for path in paths
    ]
    common = _build_common_fields(rng, players, METRICS)
    move = {metric.name: Share.from_exact_value(metric.change) for metric in common["metrics"]}
    baseline = _draw_values(rng, METRICS)
    window_diffs = [
        WindowDiff(
            window=WINDOW.model_copy(update={"start": start}),
            old=_draw_values(rng, METRICS),
            new=_draw_values(rng, METRICS),
            shares={path: _draw_shares(rng, METRICS) for path in paths},
        )
        for start in DATES[::14]
    ]
    settings = np.linspace(0.1, 0.01, 9)
    effect = (0.1 - settings) ** 2
    curve = {"settings": settings, "effect": effect, "low": 0.8 * effect, "high": 1.2 * effect}
    return Diff(
        title="old.yaml -> new.yaml",
        checks=[build_check("failed", scope="total"), build_check("inconclusive", 0.495)],
        loosened=[LoosenedCheck(old="sharpe at least 1")],
        share_moves=ShareMoves(
            old_baseline=baseline,
            new_baseline=baseline,
            players=[ShareMove(name="AAA", kind="stock", old=None, new=move, change=move)],
        ),
        windows=Windows(
            each=window_diffs, mean={path: _draw_shares(rng, METRICS) for path in paths}
        ),
        effects=[EffectCurve(edit=path, metric="sharpe", **curve) for path in paths[:1]],
        **common,
    )


def build_backtest(stocks=("AAA", "BBB", "CCC")):
    rng = np.random.default_rng(2)
    weights = {stock: np.full(WINDOW.periods, 0.1 * index) for index, stock in enumerate(stocks)}
    return Backtest(
        title="policy.yaml",
        window=WINDOW,
        engine="kernel",
        metrics=[MetricValue(**metric.model_dump(), value=0.12) for metric in METRICS],
        holdings=[
            Holding(
                name=stock, average_weight=series[0], last_weight=series[0], profit=series[0] / 10
            )
            for stock, series in weights.items()
        ],
        cash_profit=0.01,
        costs_profit=-0.002,
        binds={"cap": 0.5},
        highest_leverage=1.0,
        dates=DATES[:-1],
        returns=rng.normal(0, 0.01, WINDOW.periods),
        weights=weights,
        curves=_draw_curves(rng),
    )


def build_selection(stocks=("AAA", "BBB")):
    rng = np.random.default_rng(3)
    drops = [{}, *({"dropped": s, "kind": "stock", "share": Share(value=-0.1)} for s in stocks)]
    return Selection(
        title="policy.yaml",
        metrics=METRICS,
        choice_window=WINDOW,
        later_window=WINDOW,
        steps=[
            Step(choice=_draw_values(rng, METRICS), later=_draw_values(rng, METRICS), **drop)
            for drop in drops
        ],
        backtests=64,
    )


BUILDERS = [build_attribution, build_diff, build_backtest, build_selection]
