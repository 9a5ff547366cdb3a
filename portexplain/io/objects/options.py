"""The arguments that accompany a cvxportfolio policy. Imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

DEFAULT_INITIAL_VALUE = 1_000_000.0


@dataclass(frozen=True)
class ObjectOptions:
    """The simulator, and the fields of `portexplain.api.PolicyKeywords`. None is the default."""

    simulator: Any = None
    start: Any = None
    end: Any = None
    initial: Any = None
    initial_value: float | None = None
    names: Mapping[str, Any] | None = None
    optional: Any = None
    mandatory: Any = None
    attribution: Mapping[str, Any] | None = None

    @classmethod
    def split_keywords(
        cls, simulator: Any, keywords: Mapping[str, Any]
    ) -> tuple[Self, dict[str, Any]]:
        """Return the options in `keywords`, and the other keywords."""
        others = dict(keywords)
        given = {each.name: others.pop(each.name) for each in fields(cls) if each.name in others}
        return cls(simulator, **given), others

    def list_given(self) -> list[str]:
        return [each.name for each in fields(self) if getattr(self, each.name) is not None]
