"""Attributes the change between two versions of a policy to the edits between them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from portexplain.analysis import checks, records
from portexplain.analysis.diff.breakdowns import (
    compare_windows,
    compute_share_moves,
    estimate_with_effects,
    split_window,
)
from portexplain.analysis.diff.checks import DiffChecks
from portexplain.analysis.diff.findings import describe_assumptions, describe_findings
from portexplain.analysis.diff.ranges import add_paired_ranges
from portexplain.analysis.interactions import add_interactions
from portexplain.analysis.market_findings import describe_policy_market
from portexplain.analysis.options import DiffOptions, SamplingOptions, format_flags
from portexplain.analysis.provenance import (
    build_provenance,
    list_policy_names,
    remove_input_directories,
)
from portexplain.analysis.verification import (
    draw_verification_masks,
    start_verification,
    verify_coalitions,
)
from portexplain.config.models import Spec
from portexplain.games.change.edits import join_players
from portexplain.games.change.engine_pool import EnginePool
from portexplain.games.change.game import ChangeGame, DependentEditsError
from portexplain.games.change.versions import Versions
from portexplain.games.paired import PairedResampler
from portexplain.results.diff import Diff, EffectCurve
from portexplain.results.result import Provenance, Verification
from portexplain.results.shares import Curves, Edit, Player
from portexplain.shapley.api import shapley
from portexplain.shapley.interface import Estimate


def explain_change(
    old: Spec,
    new: Spec,
    versions: Versions,
    pool: EnginePool,
    metrics: Sequence[str],
    options: DiffOptions,
    sampling: SamplingOptions,
    verify: int = 0,
) -> Diff:
    """Return each edit's Shapley share of the change from `old` to `new`.

    Whenever a coalition shows that some edits cannot run separately, they are joined into one
    player and the estimate restarts.

    Args:
        versions: The comparable forms of `old` and `new`. The checks are those of its `new`.
    """
    metrics = list(dict.fromkeys(metrics))
    spans = [pool.get_span(spec) for spec in (versions.old, versions.new)]
    resampler = PairedResampler.from_spans(spans, metrics, sampling.seed)
    while True:
        try:
            game = ChangeGame(versions, pool, metrics, resampler)
            return _DiffAnalysis(old, new, game, options, sampling).build_diff(verify)
        except DependentEditsError as error:
            reason = remove_input_directories(str(error), [old, new])
            versions = replace(
                versions, players=join_players(versions.players, error.members, reason)
            )


class _DiffAnalysis:
    """The state of one diff. The constructor validates all input and then estimates."""

    def __init__(
        self,
        old: Spec,
        new: Spec,
        game: ChangeGame,
        options: DiffOptions,
        sampling: SamplingOptions,
    ) -> None:
        self.old, self.new, self.game = old, new, game
        self.options, self.sampling, self.reporter = options, sampling, game.pool.reporter
        self.checks = DiffChecks(game.versions, game.metrics, game.resampler)
        self.spans = [] if options.windows is None else split_window(game, options.windows)
        self.effects: tuple[EffectCurve, ...] = ()
        self.estimate = checks.sample_until_decided(
            self._compute_estimate, sampling, self.checks.compute_outcomes
        )

    def build_diff(self, verify: int) -> Diff:
        result = add_paired_ranges(self._build_main_result(), self.estimate, self.game.resampler)
        try:
            if result.run.stopped != "interrupted":
                for step in self._iter_optional_steps(verify):
                    result = step(result)
        except KeyboardInterrupt:
            result = result.with_run(stopped="interrupted")
        market_findings = describe_policy_market(
            self.game.pool.get_engine(self.game.versions.new), result.run.stopped == "interrupted"
        )
        sentences = (*result.coalition_warnings, *describe_findings(result), *market_findings)
        return result.model_copy(update={"sentences": sentences})

    def _compute_estimate(self, sampling: SamplingOptions) -> Estimate:
        is_refinement = sampling is not self.sampling
        self.reporter.start_stage(
            "Sampling further for the checks" if is_refinement else "Backtesting"
        )
        players = self.game.versions.players
        if sampling.estimator == "sage" and any(player.is_continuous for player in players):
            estimate, self.effects = estimate_with_effects(self.game, sampling)
            return estimate
        return self._estimate_shapley(self.game, sampling)

    def _estimate_shapley(
        self, game: ChangeGame, sampling: SamplingOptions | None = None
    ) -> Estimate:
        options = asdict(sampling or self.sampling)
        options |= {"lead": len(game.metrics), "on_progress": self.reporter}
        return shapley(game.evaluate_with_resampling, len(game.players), **options)

    def _build_main_result(self) -> Diff:
        game, estimate = self.game, self.estimate
        span = game.pool.get_span(game.versions.new)
        return Diff(
            title=" -> ".join(list_policy_names([self.old, self.new])),
            run=records.build_run(
                estimate, self.sampling, ", ".join(sorted(game.engines)), game.diagnostics
            ),
            window=records.build_window(span),
            metrics=tuple(
                map(
                    records.build_metric,
                    game.metrics,
                    estimate.baseline[: len(game.metrics)],
                    estimate.full[: len(game.metrics)],
                    strict=True,
                )
            ),
            players=tuple(self._iter_players()),
            notes=(
                *describe_assumptions(self.old, self.new, game.versions, game.pool),
                *span.market.notes,
            ),
            checks=self.checks.compute_outcomes(estimate),
            effects=self.effects,
            curves=self._build_curves(),
            provenance=self._build_provenance(),
        )

    def _iter_optional_steps(self, verify: int) -> Iterator[Callable[[Diff], Diff]]:
        """Yield each requested step separately, so that an interruption keeps the finished ones."""
        if self.spans:
            yield self._with_windows
        if self.options.interactions:
            yield lambda result: add_interactions(result, self.game, self.sampling, self.reporter)
        if self.options.shares:
            yield self._with_share_moves
        if verify:
            yield lambda result: result.with_run(verification=self._verify_sample(verify))

    def _with_windows(self, result: Diff) -> Diff:
        windows = compare_windows(self.game, self.spans, self._estimate_shapley)
        return result.model_copy(update={"windows": windows})

    def _with_share_moves(self, result: Diff) -> Diff:
        moves = compute_share_moves(self.game, self.options.players, self.sampling)
        return result.model_copy(update={"share_moves": moves})

    def _iter_players(self) -> Iterator[Player]:
        game, estimate = self.game, self.estimate
        empty, full = (each[: len(game.metrics)] for each in (estimate.baseline, estimate.full))
        for row, player in enumerate(game.versions.players):
            marginal_effects: dict[str, Any] = {}
            if estimate.exact:
                alone = np.arange(len(game.players)) == row
                alone_payoffs, other_payoffs = game([alone, ~alone])
                marginal_effects = {
                    "add_one": records.group_by_metric(game.metrics, alone_payoffs - empty),
                    "leave_one_out": records.group_by_metric(game.metrics, full - other_payoffs),
                }
            yield Player(
                name=player.name,
                kind="edit",
                shares=records.extract_shares(estimate, row, game.metrics),
                edits=tuple(
                    Edit(path=edit.path, old=edit.texts[0], new=edit.texts[1])
                    for edit in player.edits
                ),
                joined_because=player.joined_because,
                **marginal_effects,
            )

    def _build_curves(self) -> Curves:
        (old_dates, old_path), (new_dates, new_path) = self.game.paths[0], self.game.paths[1]
        return Curves(
            dates=records.format_dates(new_dates),
            full=new_path.tolist(),
            baseline=old_path.tolist() if old_dates.equals(new_dates) else None,
        )

    def _build_provenance(self) -> Provenance:
        pool, versions = self.game.pool, self.game.versions
        old, new = (pool.get_market(spec).digests for spec in (versions.old, versions.new))
        revised = {
            f"{name.rpartition('/')[2]} (old)": digest
            for name, digest in old.items()
            if digest not in new.values()
        }
        flags = format_flags(self.options, self.sampling)
        return build_provenance([self.old, self.new], new | revised, flags, pool.execution)

    def _verify_sample(self, count: int) -> Verification:
        """Verify the new policy, the old one and then random hybrids, `count` in all."""
        player_count, seed = len(self.game.players), self.sampling.seed
        points = draw_verification_masks(player_count, count, seed, endpoints=[True, False])
        start_verification(self.reporter, len(points))
        groups = self.game.group_points(points.astype(float))
        verifications = [verify_coalitions(*self.game.prepare_batch(group)) for group in groups]
        worst = max(verifications, key=lambda verification: verification.largest_difference)
        return worst.model_copy(update={"coalitions": len(points)})
