"""`select`: backward elimination, after the Contribution-Selection Algorithm of Cohen et al.

Each round drops the most harmful player and estimates the remaining players' shares again. The
elimination sees only the first part of the window; the rest is an out-of-sample test.
"""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import pairwise

from portexplain.analysis import records
from portexplain.analysis.coalition_warnings import describe_extreme_coalitions
from portexplain.analysis.market_findings import describe_policy_market
from portexplain.analysis.options import SamplingOptions, SelectOptions, format_flags
from portexplain.analysis.provenance import (
    build_provenance,
    list_policy_names,
)
from portexplain.analysis.structure import CoalitionStructure
from portexplain.analysis.verification import (
    verify_sample,
)
from portexplain.config.models import Spec
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.formatting import format_list
from portexplain.games.execution import Execution, ProgressReporter
from portexplain.games.metrics import MIN_PERIODS
from portexplain.games.policy import PolicyGame
from portexplain.io.load import load_market
from portexplain.io.problem import load_problem
from portexplain.results.selection import Selection, Step
from portexplain.results.values import MetricInfo
from portexplain.shapley.interface import Estimate


def select_players(
    spec: Spec,
    options: SelectOptions,
    sampling: SamplingOptions,
    execution: Execution,
    verify: int = 0,
    reporter: ProgressReporter | None = None,
) -> Selection:
    """Eliminate players on the selection window, and score each step on the holdout window too.

    It takes a Spec because each window's universe and initial weights are aligned from raw data.
    """
    reporter = reporter or ProgressReporter()
    reporter.start_stage("Reading the data")
    selection_game, holdout_game = (
        PolicyGame.from_problem(
            load_problem(part), execution, options.players, options.metrics, reporter
        )
        for part in _split_window(spec, options.holdout)
    )
    notes = [*selection_game.market.notes, *CoalitionStructure.from_game(selection_game).notes]
    search = _BackwardElimination(selection_game, holdout_game, sampling)
    interrupted = is_complete = False
    try:
        search.eliminate_players(options.max_drops)
        is_complete = True
        warnings = search.describe_extremes(interrupted)
        if verify:
            verification = verify_sample(selection_game, verify, sampling.seed)
            notes.append(f"cvxportfolio agreed on {verification.coalitions} replayed coalitions.")
    except KeyboardInterrupt:
        if len(search.steps) == 1 and not is_complete:
            raise
        interrupted = True
        warnings = search.describe_extremes(interrupted)
    records.log_work(selection_game.cached_engine, holdout_game.cached_engine)
    reached_max_drops = len(search.steps) - 1 == options.max_drops
    return Selection(
        title=list_policy_names([spec])[0],
        provenance=build_provenance(
            [spec], selection_game.market.digests, format_flags(options, sampling), execution
        ),
        metrics=tuple(records.get_metric_info(name) for name in selection_game.metrics),
        choice_window=records.build_window(selection_game.span),
        later_window=records.build_window(holdout_game.span),
        steps=tuple(search.steps),
        backtests=search.backtest_count,
        bankrupt=len(selection_game.diagnostics.bankrupt),
        highly_levered=len(selection_game.diagnostics.highly_levered),
        interrupted=interrupted,
        sentences=(
            *warnings,
            *_describe_findings(search.steps, search.primary, reached_max_drops),
            *describe_policy_market(selection_game.cached_engine, interrupted),
            *describe_policy_market(holdout_game.cached_engine, interrupted),
        ),
        notes=tuple(notes),
    )


def _split_window(spec: Spec, holdout: float) -> tuple[Spec, Spec]:
    """Return the selection and holdout specs. The first ends on the date the second starts."""
    dates = load_market(spec).dates
    periods = len(dates) - 1
    holdout_periods = round(periods * holdout)
    if min(holdout_periods, periods - holdout_periods) < MIN_PERIODS:
        raise InputError(
            f"{spec.get_location('backtest')}: {format_option('holdout', holdout)} splits the "
            f"{periods} periods into {periods - holdout_periods} and {holdout_periods}, and each "
            f"part needs {MIN_PERIODS}. Lengthen the window or change {format_option('holdout')}."
        )
    split_date = dates[periods - holdout_periods].date()
    selection_spec, holdout_spec = (
        spec.model_copy(update={"backtest": spec.backtest.model_copy(update={side: split_date})})
        for side in ("end", "start")
    )
    return selection_spec, holdout_spec


class _BackwardElimination:
    """Scores each drop on both windows when it is made, so `steps` is complete at any time."""

    def __init__(
        self, selection_game: PolicyGame, holdout_game: PolicyGame, sampling: SamplingOptions
    ) -> None:
        self._selection_game, self._holdout_game, self._sampling = (
            selection_game,
            holdout_game,
            sampling,
        )
        self._reporter = selection_game.cached_engine.reporter
        self.primary = records.get_metric_info(selection_game.metrics[0])
        self.backtest_count = 0
        self._reporter.start_stage("Forecasts and first backtest", 1)
        self._policy_leverage = selection_game.track_leverage()
        self.steps = [self._score_drops([])]

    def eliminate_players(self, max_drops: int) -> None:
        """Append a step for each player dropped, until none clearly harms the first metric."""
        selection_game, dropped = self._selection_game, list[str]()
        while len(dropped) < min(max_drops, len(selection_game.players)):
            game = PolicyGame(
                selection_game.cached_engine,
                selection_game.player_set.exclude_players(dropped),
                [self.primary.name],
            )
            game.diagnostics = selection_game.diagnostics
            estimate = _estimate_shares(game, self._sampling, step=len(dropped) + 1)
            self.backtest_count += estimate.evaluations
            row = _find_most_harmful(estimate, self.primary)
            if row is None:
                return
            dropped.append(game.players[row])
            share = records.extract_share(estimate, row, 0)
            drop = {"dropped": dropped[-1], "kind": game.kinds[row], "share": share}
            self.steps.append(self._score_drops(dropped).model_copy(update=drop))

    def describe_extremes(self, interrupted: bool) -> tuple[str, ...]:
        cached_engine, diagnostics = (
            self._selection_game.cached_engine,
            self._selection_game.diagnostics,
        )
        return describe_extreme_coalitions(
            cached_engine, diagnostics, self._policy_leverage, interrupted
        )

    def _score_drops(self, dropped: list[str]) -> Step:
        """Return a step with the metrics of the policy without `dropped`, on both windows."""
        self._reporter.start_stage("Backtesting on both windows", 2)
        selection_metrics, holdout_metrics = (
            records.group_by_metric(
                game.metrics, game([player not in dropped for player in game.players])[0]
            )
            for game in (self._selection_game, self._holdout_game)
        )
        return Step(choice=selection_metrics, later=holdout_metrics)


def _estimate_shares(game: PolicyGame, sampling: SamplingOptions, step: int) -> Estimate:
    reporter = game.cached_engine.reporter
    reporter.start_stage(f"Choosing drop {step}")
    estimate = CoalitionStructure.from_game(game).estimate_values(
        game, **asdict(sampling), on_progress=reporter
    )
    if estimate.stopped == "interrupted":
        raise KeyboardInterrupt
    return estimate


def _find_most_harmful(estimate: Estimate, primary: MetricInfo) -> int | None:
    """Return the row of the most harmful share whose interval excludes zero, if there is one."""
    sign = 1 if primary.higher_is_better else -1
    shares = [records.extract_share(estimate, row, 0) for row in range(len(estimate.values))]
    harmful = [
        row for row, share in enumerate(shares) if share.is_significant and sign * share.value < 0
    ]
    return min(harmful, key=lambda row: sign * shares[row].value, default=None)


def _describe_findings(
    steps: list[Step], primary: MetricInfo, reached_max_drops: bool
) -> Iterator[str]:
    first, last, name = steps[0], steps[-1], primary.name
    if first is last:
        yield f"No player clearly harms {primary.label}, so none is dropped."
        return
    dropped = format_list([step.dropped for step in steps if step.dropped])
    decimal_count = primary.choose_decimals(
        values[name] for step in steps for values in (step.choice, step.later)
    )
    start, end, before, after = (
        primary.format_value(values[name], decimals=decimal_count)
        for values in (first.choice, last.choice, first.later, last.later)
    )
    yield (
        f"Dropping {dropped} takes {primary.label} from {start} to {end} on the window that the "
        "choice saw."
    )
    if before == after:
        yield f"On the later window that makes no difference: {primary.label} stays at {before}."
    else:
        better = (last.later[name] > first.later[name]) == primary.higher_is_better
        yield (
            f"On the later window it gets {'better' if better else 'worse'}, from {before} "
            f"to {after}. That is the fairer test, though it is only one window."
        )
    contradictions = [
        f"{step.dropped} (from {previous_value} to {value})"
        for (previous, previous_value), (step, value) in pairwise(
            (step, primary.format_value(step.later[name], decimals=decimal_count)) for step in steps
        )
        if value != previous_value
        and (step.later[name] < previous.later[name]) == primary.higher_is_better
    ]
    if contradictions:
        yield (
            f"The holdout contradicts {'a drop' if len(contradictions) == 1 else 'these drops'}: "
            f"{primary.label} on the later window gets worse without "
            f"{format_list(contradictions, len(contradictions))}."
        )
    if reached_max_drops:
        yield (
            f"The search stopped at {format_option('max_drops')}; other players may still be "
            "harmful."
        )
