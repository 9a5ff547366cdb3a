"""The findings of `attribute` and `backtest`: sentences, each with a topic."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

from portexplain.results.values import Model

Topic = Literal[
    "warning",  # bankrupt or highly levered coalitions
    "performance",  # the policy's metrics, against its benchmark or its baseline
    "drivers",  # the groups and the held stocks that help and hurt
    "terms",  # constraints and objective terms
    "substitutes",  # stocks that have a share without being held
    "factors",
    "drawdown",
    "noise",
    "data",  # anomalies of the market data
    "hint",  # a setting that suits the policy better
]


class Finding(NamedTuple):
    topic: Topic
    text: str


class Findings(Model):
    """The fields that `Attribution` and `Backtest` inherit."""

    sentences: tuple[str, ...] = ()
    sentence_topics: tuple[Topic, ...] = ()  # parallel to `sentences`

    def with_findings(self, findings: Iterable[Finding]) -> Self:
        findings = list(findings)
        update = {
            "sentences": tuple(finding.text for finding in findings),
            "sentence_topics": tuple(finding.topic for finding in findings),
        }
        return self.model_copy(update=update)

    def select_sentences(self, *topics: Topic) -> list[str]:
        """Return the sentences on any of `topics`, in their order."""
        pairs = zip(self.sentence_topics, self.sentences, strict=False)
        return [text for topic, text in pairs if topic in topics]


def tag_sentences(topic: Topic, sentences: Iterable[str]) -> list[Finding]:
    return [Finding(topic, text) for text in sentences]
