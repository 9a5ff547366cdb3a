"""The optional parts of a diff: sub-windows, moves of the players' shares, and effect curves."""

import datetime
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from portexplain.analysis import records
from portexplain.analysis.coalition_warnings import describe_extreme_coalitions
from portexplain.analysis.options import SamplingOptions
from portexplain.analysis.provenance import list_policy_names
from portexplain.analysis.structure import CoalitionStructure
from portexplain.config.models import Spec
from portexplain.errors import InputError
from portexplain.flags import format_option
from portexplain.games.change.edits import Edit
from portexplain.games.change.game import ChangeGame
from portexplain.games.metrics import MIN_PERIODS
from portexplain.games.players import Kind, PlayerSet
from portexplain.games.policy import PolicyGame
from portexplain.games.span import EvaluationSpan
from portexplain.results.diff import EffectCurve, ShareMove, ShareMoves, WindowDiff, Windows
from portexplain.results.values import Share
from portexplain.shapley.api import shapley
from portexplain.shapley.interface import Estimate
from portexplain.shapley.statistics import RunningMean

if TYPE_CHECKING:
    from portexplain.shapley.sage.surface import Surface

Span = tuple[datetime.date, datetime.date]


def split_window(game: ChangeGame, count: int) -> list[Span]:
    """Split the dates that both versions cover into `count` spans, on the coarser calendar."""
    versions = game.versions
    calendars = [game.pool.get_market(spec).dates for spec in (versions.old, versions.new)]
    first, last = max(each[0] for each in calendars), min(each[-1] for each in calendars)
    dates = min((each[(each >= first) & (each <= last)] for each in calendars), key=len)
    periods = max(len(dates) - 1, 0)
    if count < 2 or periods < MIN_PERIODS * count:
        raise InputError(
            f"{format_option('windows', count)}: it takes at least two windows of {MIN_PERIODS} "
            f"periods each, and the versions have {periods:,} periods in common."
        )
    boundaries = np.linspace(0, periods, count + 1).round().astype(int)
    return [(start.date(), end.date()) for start, end in pairwise(dates[boundaries])]


def compare_windows(
    game: ChangeGame, spans: Sequence[Span], compute_estimate: Callable[[ChangeGame], Estimate]
) -> Windows:
    """Repeat the diff on each span, and average each edit's share with a 95% interval."""
    each, mean = [], RunningMean()
    for number, span in enumerate(spans, start=1):
        game.pool.reporter.start_stage(f"Window {number} of {len(spans)}")
        window_game = ChangeGame(game.versions.with_window(*span), game.pool, game.metrics)
        estimate = compute_estimate(window_game)
        if estimate.stopped == "interrupted":
            raise KeyboardInterrupt
        mean.add_samples(estimate.values[None])
        each.append(_build_window_diff(window_game, estimate))
    shares = mean.compute_estimate()
    assert shares.half_width is not None
    means = {
        name: {
            metric: Share(value=value, low=value - half_width, high=value + half_width)
            for metric, value, half_width in zip(game.metrics, values, half_widths, strict=True)
        }
        for name, values, half_widths in zip(
            game.players, shares.values, shares.half_width, strict=True
        )
    }
    return Windows(each=tuple(each), mean=means)


def _build_window_diff(game: ChangeGame, estimate: Estimate) -> WindowDiff:
    cached_engine, _ = game.prepare_batch(np.ones((1, len(game.players))))
    shares = {
        name: records.extract_shares(estimate, row, game.metrics)
        for row, name in enumerate(game.players)
    }
    return WindowDiff(
        window=records.build_window(EvaluationSpan.from_problem(cached_engine.problem)),
        old=records.group_by_metric(game.metrics, estimate.baseline),
        new=records.group_by_metric(game.metrics, estimate.full),
        shares=shares,
    )


_ZERO_SHARE = Share.from_exact_value(0.0)


@dataclass(frozen=True)
class _VersionAttribution:
    baseline: dict[str, float]
    shares: dict[tuple[str, Kind], dict[str, Share]]
    warnings: tuple[str, ...]

    @classmethod
    def from_spec(
        cls, spec: Spec, change: ChangeGame, players: str, sampling: SamplingOptions
    ) -> Self:
        pool, metrics = change.pool, change.metrics
        pool.reporter.start_stage(f"Computing forecasts for {spec.label}", 1)
        cached_engine = pool.open_engine(spec)
        game = PolicyGame(
            cached_engine, PlayerSet.from_problem(cached_engine.problem, players), metrics
        )
        leverage = game.track_leverage()
        pool.reporter.start_stage(f"Attributing {spec.label}")
        options = asdict(sampling) | {"on_progress": pool.reporter}
        estimate = CoalitionStructure.from_game(game).estimate_values(game, **options)
        interrupted = estimate.stopped == "interrupted"
        findings = describe_extreme_coalitions(
            cached_engine, game.diagnostics, leverage, interrupted
        )
        pool.computed += cached_engine.computed
        pool.reused += cached_engine.reused
        if interrupted:
            raise KeyboardInterrupt
        shares = {
            player: records.extract_shares(estimate, row, metrics)
            for row, player in enumerate(zip(game.players, game.kinds, strict=True))
        }
        names = list_policy_names([change.versions.old, change.versions.new])
        name = names[spec.label != change.versions.old.label]
        warnings = tuple(f"In the shares of {name}, {finding}" for finding in findings)
        return cls(records.group_by_metric(metrics, estimate.baseline), shares, warnings)


def compute_share_moves(change: ChangeGame, players: str, sampling: SamplingOptions) -> ShareMoves:
    """Attribute both versions, and return the change in each player's share.

    Both are charged the diff's costs, so the moves and the baseline's move sum to its change.
    """
    versions = change.versions
    old, new = (
        _VersionAttribution.from_spec(v, change, players, sampling)
        for v in (versions.old, versions.new)
    )
    renamed = {
        term_pair.old_name: term_pair.new_name
        for term_pair in versions.term_pairs
        if term_pair.new_name
    }
    before = {}
    for (name, kind), shares in old.shares.items():
        if kind != "stock" and name in renamed:
            name = renamed[name]
        elif kind != "stock" and name in renamed.values():
            name = f"{name} (removed)"
        before[name, kind] = shares
    moves = (
        _build_move(name, kind, before.get((name, kind)), new.shares.get((name, kind)))
        for name, kind in new.shares | before
    )
    return ShareMoves(
        old_baseline=old.baseline,
        new_baseline=new.baseline,
        players=tuple(moves),
        warnings=(*new.warnings, *old.warnings),
    )


def _build_move(
    name: str, kind: Kind, old: dict[str, Share] | None, new: dict[str, Share] | None
) -> ShareMove:
    before, after = old or {}, new or {}
    change = {
        metric: _subtract_shares(after.get(metric, _ZERO_SHARE), before.get(metric, _ZERO_SHARE))
        for metric in before | after
    }
    return ShareMove(name=name, kind=kind, old=old, new=new, change=change)


def _subtract_shares(new: Share, old: Share) -> Share:
    """Return `new` - `old`, with an interval that treats the two estimates as independent."""
    value = new.value - old.value
    if new.half_width is None or old.half_width is None:
        return Share(value=value)
    half_width = math.hypot(new.half_width, old.half_width)
    return Share(value=value, low=value - half_width, high=value + half_width)


def estimate_with_effects(
    game: ChangeGame, sampling: SamplingOptions
) -> tuple[Estimate, tuple[EffectCurve, ...]]:
    """Fit SAGE's emulator, with numeric edits as continuous inputs, and return their curves."""
    from portexplain.shapley.sage.surface import explain_surface

    players = game.versions.players
    continuous = [player.is_continuous for player in players]
    surface = explain_surface(game, continuous, sampling.budget, sampling.seed, game.pool.reporter)
    effects = tuple(
        EffectCurve(
            edit=players[index].name,
            metric=metric,
            settings=tuple(
                _get_setting_value(players[index].edits[0], position)
                for position in curve.positions
            ),
            effect=curve.values[:, column].tolist(),
            low=curve.low[:, column].tolist(),
            high=curve.high[:, column].tolist(),
        )
        for index, curve in surface.curves.items()
        for column, metric in enumerate(game.metrics)
    )
    return _append_resampling_columns(game, surface, sampling.seed), effects


def _append_resampling_columns(game: ChangeGame, surface: Surface, seed: int) -> Estimate:
    """Add the columns of `game.resampler`, estimated on the vertices that `surface` evaluated."""
    count, estimate = len(game.metrics), surface.estimate
    resampled = shapley(
        game.evaluate_with_resampling,
        len(game.players),
        "sage",
        surface.vertex_count,
        seed,
        lead=count,
    )
    columns: dict[str, Any] = {
        key: np.hstack([getattr(estimate, key), getattr(resampled, key)[..., count:]])
        for key in ("values", "low", "high", "baseline", "full")
    }
    return replace(estimate, **columns)


def _get_setting_value(edit: Edit, position: float) -> float:
    """Return the edit's value at `position` in [0, 1]. A duration is in days."""
    value = edit.interpolate_value(position)
    return value / datetime.timedelta(days=1) if isinstance(value, datetime.timedelta) else value
