"""The findings of an attribution: sentences that state only what its numbers show."""

from collections.abc import Iterable, Iterator, Mapping

from portexplain.analysis.attribute.share_ranking import ShareRanking
from portexplain.analysis.backtest import BacktestSummary
from portexplain.analysis.performance.findings import (
    MAX_LISTED_NAMES,
    describe_benchmark,
    describe_contributions,
    describe_deepest_drawdown,
    describe_factors,
    describe_metrics,
    describe_ranges,
    select_largest_values,
)
from portexplain.flags import format_option
from portexplain.formatting import format_list
from portexplain.games.metrics import METRICS
from portexplain.results.attribution import Attribution
from portexplain.results.findings import Finding, tag_sentences
from portexplain.results.shares import Player
from portexplain.results.values import Metric

MIN_SUBSTITUTE_WEIGHT = 0.002
# A share is set against its contribution if they differ by this fraction of the larger one.
MIN_CONTRIBUTION_GAP = 0.2
_ABSENT_STATES = {
    "frozen": "cannot be traded",
    "excluded": "is left out",
    "benchmark": "is at its benchmark weight",
}


def describe_findings(
    result: Attribution, baseline: BacktestSummary, without: Mapping[str, BacktestSummary]
) -> list[Finding]:
    """Return the findings, which are on the first metric unless they name another.

    Args:
        baseline: The backtest of the empty coalition.
        without: By player, the backtest without it, for those that may keep a stock out.
    """
    stocks = [player for player in result.players if player.kind == "stock"]
    primary = _ShareFindings(result, result.metrics[0])
    return [
        Finding("performance", primary.describe_policy()),
        *tag_sentences("performance", describe_benchmark(result)),
        *tag_sentences("drivers", primary.describe_groups()),
        *tag_sentences("drivers", primary.describe_held_stocks()),
        *tag_sentences("drivers", primary.describe_contributions(baseline)),
        *tag_sentences("drivers", primary.describe_closed_stocks()),
        *tag_sentences("substitutes", primary.describe_substitutes(without)),
        *tag_sentences("terms", primary.describe_terms()),
        *tag_sentences("factors", describe_factors(result)),
        *tag_sentences("drawdown", _describe_drawdown(result)),
        Finding("noise", primary.describe_noise()),
        *tag_sentences("hint", _describe_benchmark_rule(result) if stocks else ()),
    ]


class _ShareFindings:
    """Writes the sentences on one metric's shares."""

    def __init__(self, result: Attribution, metric: Metric) -> None:
        self._result, self._metric, self._noun = result, metric, metric.noun
        self._ranking = ShareRanking(result, metric)
        self._is_active = result.absent == "benchmark"
        self._held_stocks = [player for player in result.players if player.is_held]
        self._has_other_stocks = any(
            each.other_stocks for each in result.other_contributions.values()
        )

    def describe_policy(self) -> str:
        text = describe_metrics([(metric, metric.full) for metric in self._result.metrics])
        if not self._result.players:
            return f"{text} There are no shares, since no stock or term is optional."
        return text

    def describe_groups(self) -> Iterator[str]:
        """A group of substitutes alone is left to `describe_substitutes`."""
        substitutes = self._result.substitute_names
        groups = [each for each in self._result.groups if not substitutes.issuperset(each.members)]
        if verdicts := self._ranking.format_verdicts(self._ranking.select_largest(groups)):
            yield f"Of the groups, by share of the {self._noun}, {verdicts}."

    def describe_held_stocks(self) -> Iterator[str]:
        subject = "active positions" if self._is_active else "stocks held"
        subject = f"optional {subject}" if self._has_other_stocks else subject
        if stocks := self._ranking.select_largest(self._held_stocks):
            verdicts = self._ranking.format_verdicts(stocks)
            remark = self._describe_small_coalitions(self._ranking.select_listed(stocks))
            yield f"Of the {subject}, by share of the {self._noun}, {verdicts}.{remark}"
        elif self._held_stocks:
            yield (
                f"None of the {subject} has a share of the {self._noun} that is both material "
                "and larger than its sampling error."
            )

    def describe_contributions(self, baseline: BacktestSummary) -> Iterator[str]:
        """Name the largest contributions, and explain the one that is furthest from its share."""
        name = self._metric.name
        if name == "drawdown":  # The finding on the worst drawdown does both.
            return
        contributions = {
            stock.name: stock.contributions[name]
            for stock in self._held_stocks
            if name in stock.contributions
        }
        largest, gaps = select_largest_values(contributions), {}
        for stock_name, contribution in largest.items():
            share = self._ranking.get_share(self._result.player(stock_name))
            gap = abs(contribution - share.value) - share.margin
            if gap > MIN_CONTRIBUTION_GAP * max(abs(contribution), abs(share.value)):
                is_opposite = share.is_significant and contribution * share.value < 0
                gaps[stock_name] = (is_opposite, gap)
        # A stock that is not held contributes too if the metric or the rule is benchmark-relative.
        is_partial = self._has_other_stocks or any(
            abs(player.contributions.get(name, 0.0)) >= min(map(abs, largest.values()), default=0)
            for player in self._result.players
            if not player.is_held
        )
        scope = " among those" if is_partial else ""
        sentences = list(describe_contributions(contributions, self._metric, scope))
        if sentences and gaps:
            stock = self._result.player(max(gaps, key=gaps.__getitem__))
            decimals = self._metric.choose_decimals(contributions.values())
            sentences.append(self._explain_gap(stock, baseline, decimals))
        if sentences:
            yield " ".join(sentences)

    def _explain_gap(self, stock: Player, baseline: BacktestSummary, decimals: int) -> str:
        metric, share = self._metric, self._ranking.get_share(stock).value
        contribution = stock.contributions[metric.name]
        is_frozen = not self._is_active and baseline.is_held(stock.name)
        if self._is_active and not METRICS[metric.name].needs_benchmark:
            reason = "the share values only its deviation from the benchmark"
        elif is_frozen:
            reason = "the share values only the trading of its initial position"
        elif share / contribution < 1:
            reason = "the share is net of what the policy would do instead"
        else:
            reason = "the share also counts its effect in portfolios that lack other stocks"
        text = (
            f"{stock.name} contributed {metric.format_value(contribution, True, decimals)} but has "
            f"a share of {self._ranking.format_share(stock)}: {reason}."
        )
        if metric.name not in stock.leave_one_out:
            return text
        value = metric.full - stock.leave_one_out[metric.name]
        value_text = metric.format_value(value, decimals=metric.choose_decimals([metric.full]))
        state = (
            "at its benchmark weight"
            if self._is_active
            else "untraded"
            if is_frozen
            else "left out"
        )
        return f"{text} With only {stock.name} {state}, the {self._noun} is {value_text}."

    def describe_closed_stocks(self) -> Iterator[str]:
        closed = [player for player in self._result.players if player.position == "closed"]
        if stocks := self._ranking.select_largest(closed)[:MAX_LISTED_NAMES]:
            names = self._ranking.format_names(stocks)
            yield (
                f"The policy closes out its initial position in {names}. "
                "Such a share is the value of closing it rather than keeping it."
            )

    def describe_substitutes(self, without: Mapping[str, BacktestSummary]) -> Iterator[str]:
        stocks = self._ranking.select_largest(p for p in self._result.players if p.is_substitute)
        if not stocks:
            return
        listed, is_single = stocks[:MAX_LISTED_NAMES], len(stocks) == 1
        if any(stock.position == "negligible" for stock in stocks):
            state = "close to" if self._is_active else "barely held"
        else:
            state = "always at" if self._is_active else "never held"
        state += " the benchmark weight" if self._is_active else ""
        yield (
            f"{self._ranking.format_names(stocks)} {'is' if is_single else 'are'} {state}, yet "
            f"{'has a share as a substitute' if is_single else 'have shares as substitutes'} in "
            "portfolios that lack other stocks or terms."
            + ("" if self._is_active else _describe_replacement(listed[0], without))
            + self._describe_small_coalitions(listed)
        )

    def describe_terms(self) -> Iterator[str]:
        terms = [player for player in self._result.players if player.kind != "stock"]
        name = self._metric.name
        effects = {term.name: term.with_all_stocks.get(name, term.shares[name]) for term in terms}
        large = select_largest_values(
            {key: each.value for key, each in effects.items() if self._ranking.is_nonzero(each)}
        )
        reversed_terms = [
            term
            for term in terms
            if term.name in large and large[term.name] * self._ranking.get_share(term).value <= 0
        ]
        selected = self._ranking.select_largest(terms)
        selected += [term for term in terms if term.name in large and term not in selected]
        selected = [term for term in selected if term not in reversed_terms]
        clauses = [self._ranking.format_verdicts(selected)] if selected else []
        if reversed_terms:
            clauses.append(
                f"the sign depends on the stocks for {self._ranking.format_names(reversed_terms)}"
            )
        if not clauses:
            if terms and len(terms) == len(self._result.players):
                yield f"No term has a share of the {self._noun} that differs clearly from zero."
            return
        listed = self._ranking.select_listed(selected)
        text = f"Of the terms, by share of the {self._noun}, {'; '.join(clauses)}."
        if slack := [term.name for term in listed if term.binds == 0]:
            text += f" {format_list(slack)} never {'binds' if len(slack) == 1 else 'bind'} "
            text += (
                "on these dates, but may on earlier ones or when other stocks or terms are absent."
                if self._result.evaluated_window
                else "in the policy as written, only when other stocks or terms are absent."
            )
        yield text + self._describe_small_coalitions(t for t in listed if t.name not in slack)

    def describe_noise(self) -> str:
        result, name = self._result, self._metric.name
        # Under `--bootstrap`, the sentence repeats the range in that table.
        bootstrap = {metric.name: metric.bootstrap for metric in result.metrics}
        text = describe_ranges(
            ratio.model_copy(update={"low": bounds.low, "high": bounds.high})
            if (bounds := bootstrap.get(ratio.name))
            else ratio
            for ratio in result.ratio_ranges
        )
        if not result.players or not result.ratio_ranges:
            return text
        if not result.bootstrap:
            return f"{text} To test the shares too, use {format_option('bootstrap', True)}."
        stable = [
            player.name
            for player in self._ranking.sort_by_size(result.players)
            if player.bootstrap[name].significant
        ]
        if not stable:
            return f"{text} No share of the {self._noun} can be told from noise."
        return (
            f"{text} Of the {len(result.players):,} shares of the {self._noun}, {len(stable):,} "
            f"can be told from noise: {format_list(stable, 5)}."
        )

    def describe_positive_shares_of_losses(self, losses: Mapping[str, float]) -> str:
        """Explain each stock that has a positive share although it has one of `losses`."""
        stocks = [
            stock
            for stock in self._ranking.sort_by_size(self._held_stocks)
            if losses.get(stock.name, 0.0) < 0
            and self._ranking.is_nonzero(share := self._ranking.get_share(stock))
            and share.value > 0
        ]
        if not stocks:
            return ""
        names, is_single = [stock.name for stock in stocks], len(stocks) == 1
        return (
            f" {format_list(names, MAX_LISTED_NAMES)} lost in it yet "
            f"{'has' if is_single else 'have'} a positive drawdown share: on average, portfolios "
            f"fall further when such a stock {_ABSENT_STATES[self._result.absent]}."
        )

    def _describe_small_coalitions(self, players: Iterable[Player]) -> str:
        """Name those whose small-coalition part exceeds half the share by its margin of error."""
        names = []
        for player in players:
            share = self._ranking.get_share(player)
            part = player.small_coalitions.get(self._metric.name)
            is_aligned = part is not None and part.value * share.value > 0
            if part and is_aligned and abs(part.value) - part.margin > abs(share.value) / 2:
                names.append(player.name)
        if not names:
            return ""
        return (
            f" For {format_list(names)}, most of the share comes from small coalitions: "
            "portfolios with few stocks and terms."
        )


def _describe_replacement(stock: Player, without: Mapping[str, BacktestSummary]) -> str:
    """Name the player whose removal gives `stock` the largest weight, if that is material."""
    weights = {
        name: summary.compute_average_weight(stock.name) for name, summary in without.items()
    }
    name = max(weights, key=lambda name: abs(weights[name]), default=None)
    if name is None or abs(weights[name]) < MIN_SUBSTITUTE_WEIGHT:
        return ""
    return f" Without {name}, the policy holds {stock.name} at {weights[name]:.1%} on average."


def _describe_drawdown(result: Attribution) -> Iterator[str]:
    for text in describe_deepest_drawdown(result):
        explanations = (
            _ShareFindings(result, metric).describe_positive_shares_of_losses(
                result.drawdowns[0].contributions
            )
            for metric in result.metrics
            if metric.name == "drawdown"
        )
        yield text + "".join(explanations)


def _describe_benchmark_rule(result: Attribution) -> Iterator[str]:
    if result.benchmark_metrics and result.absent != "benchmark":
        yield (
            "To value each active position against the benchmark, set `absent: benchmark` under "
            "`attribution`."
        )
