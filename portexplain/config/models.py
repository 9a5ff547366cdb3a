"""The Spec model: a whole policy file, and what its sections imply together."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    model_validator,
)

from portexplain.config.data_models import Data, FileRef, TableSource
from portexplain.config.document import Origin
from portexplain.config.errors import ConfigError, KeyPath
from portexplain.config.fields import (
    EMPTY_AS_MAPPING,
)
from portexplain.config.python_object import PythonObject
from portexplain.config.scalars import Model
from portexplain.config.section_models import Attribution, Backtest, Check, LocatedCheck, Policy
from portexplain.config.terms import ArgumentFile, Term, iter_data_requirements, to_canonical
from portexplain.config.user_code import UserCode
from portexplain.data.argument_shape import ArgumentShape
from portexplain.formatting import format_relative_path

_MISSING_DATA_HINTS = {"volumes": "Add `data.volumes`", "prices": "Add `data.prices`"}


class Spec(Model):
    """A portexplain policy file."""

    data: Data
    backtest: Backtest
    policy: Policy
    attribution: Annotated[Attribution, EMPTY_AS_MAPPING] = Field(
        default_factory=lambda: Attribution.model_validate({})
    )
    checks: Annotated[tuple[Check, ...], BeforeValidator(lambda given: given or ())] = ()

    _origin: Origin = PrivateAttr(default_factory=Origin)

    @property
    def path(self) -> Path:
        return self._origin.path

    @property
    def label(self) -> str:
        """The file's name in messages."""
        return self._origin.label

    @property
    def text(self) -> str:
        return self._origin.text

    @property
    def digest(self) -> str:
        """The SHA-256 of the file."""
        return self._origin.digest

    @property
    def document(self) -> dict[str, Any]:
        """The policy as it was given, in mappings, lists, scalars and tables."""
        return self._origin.content

    @property
    def is_in_memory(self) -> bool:
        """Whether the policy was given as a mapping."""
        return self._origin.is_in_memory

    def with_label(self, label: str) -> Self:
        spec = self.model_copy()
        spec._origin = replace(self._origin, label=label)
        return spec

    def list_checks(self) -> list[LocatedCheck]:
        return [
            LocatedCheck(each, self.get_location("checks", index))
            for index, each in enumerate(self.checks)
        ]

    def with_checks(self, checks: Sequence[LocatedCheck]) -> Self:
        """Return a copy with `checks` in place of its own. They may come from other files."""
        spec = self.model_copy(update={"checks": tuple(check for check, _ in checks)})
        locations: dict[KeyPath, str] = {
            ("checks", index): where for index, (_, where) in enumerate(checks)
        }
        spec._origin = replace(self._origin, locations=locations)
        return spec

    def get_location(self, *keys: str | int) -> str:
        """Return `policy.yaml:12` for keys such as "backtest", "start"."""
        return self._origin.get_location(keys)

    @property
    def terms(self) -> dict[str, Term]:
        """Objective terms, then constraints. A Python policy has one placeholder per player."""
        code = self.policy.python
        if code is None:
            return self.policy.objective | self.policy.constraints
        placeholder = Term(type=code.reference, code=code, optional=True)
        return {name: placeholder.with_arguments({"player": name}) for name in self.policy.players}

    @property
    def term_players(self) -> tuple[str, ...]:
        return tuple(name for name, term in self.terms.items() if term.optional)

    @property
    def charged_costs(self) -> dict[str, Term]:
        """The charged costs that the file names. `resolve_charged_costs` adds a Python policy's."""
        costs = self.backtest.costs
        if costs is None:
            costs = {
                name: term
                for name, term in self.policy.objective.items()
                if term.cost_kind and 0 in (term.planning_steps or (0,))
            }
        return {name: term.as_charged() for name, term in costs.items()}

    def iter_terms(self) -> Iterator[tuple[KeyPath, Term]]:
        """Yield (key path, term) for every top-level `{type: ...}` in the file."""
        if isinstance(self.policy.benchmark, Term):
            yield ("policy", "benchmark"), self.policy.benchmark
        if self.policy.rule is not None:
            yield ("policy", "rule"), self.policy.rule
        for name, term in self.policy.objective.items():
            yield ("policy", "objective", name), term
        for name, term in self.policy.constraints.items():
            yield ("policy", "constraints", name), term
        for name, term in (self.backtest.costs or {}).items():
            yield ("backtest", "costs", name), term

    def list_argument_files(self) -> list[tuple[ArgumentFile, ArgumentShape, str]]:
        """Return (file, expected shape, term name) for each file given as an argument."""
        return [
            (part, part.shape, str(keys[-1]))
            for keys, term in self.iter_terms()
            for part in term.iter_parts()
            if isinstance(part, ArgumentFile)
        ]

    def list_user_code(self) -> list[UserCode]:
        references = [self.policy.python, *self._list_term_code()]
        return [code for code in references if code and not isinstance(code, PythonObject)]

    def list_python_objects(self) -> list[PythonObject]:
        return [code for code in self._list_term_code() if isinstance(code, PythonObject)]

    def _list_term_code(self) -> list[UserCode]:
        return [code for _, term in self.iter_terms() for code in term.list_code()]

    @property
    def is_cacheable(self) -> bool:
        """False if an object in memory runs code that no digest identifies."""
        return all(each.is_cacheable for each in self.list_python_objects())

    @property
    def runs_python(self) -> bool:
        return bool(self.list_user_code()) or not self.is_cacheable

    def list_files(self) -> list[FileRef]:
        """Return every data file or directory that a run reads."""
        refs = [*self.data.list_files(), *(ref for ref, _, _ in self.list_argument_files())]
        return list(dict.fromkeys([*refs, *self.attribution.list_files()]))

    def compute_fingerprint(self) -> str:
        """Hash every section but `checks`, and the user's code. Data files count by path only."""
        sections = [self.data, self.backtest, self.policy, self.attribution]
        groups = self.attribution.groups
        orders = [list(self.terms), list(groups) if isinstance(groups, dict) else None]
        content = json.dumps(to_canonical([sections, orders], self._format_relative_path))
        return hashlib.sha256(content.encode()).hexdigest()

    def requires_data(self, data: str) -> bool:
        """Return whether a term or setting reads `data`, which is "volumes" or "prices"."""
        return any(requirement == data for _, requirement, _ in self._iter_data_requirements())

    def _format_relative_path(self, path: TableSource) -> str:
        """Make `path` relative to the policy file, so that the cache survives a moved checkout."""
        if not isinstance(path, Path):
            return path.digest
        return format_relative_path(path, self.path.parent)

    @model_validator(mode="after")
    def _validate_data_requirements(self) -> Self:
        available = {"volumes": self.data.has_volumes, "prices": self.data.has_prices}
        for keys, requirement, alternative in self._iter_data_requirements():
            if not available[requirement]:
                hint = f"{_MISSING_DATA_HINTS[requirement]}, or {alternative}"
                message = f"needs {requirement}, which the data lacks. {hint}"
                raise ConfigError(message, *keys)
        return self

    @model_validator(mode="after")
    def _validate_absent_rule(self) -> Self:
        has_benchmark = isinstance(self.policy.benchmark, Term)
        if self.attribution.absent == "benchmark" and not (has_benchmark or self.policy.python):
            message = "`benchmark` needs `policy.benchmark`, such as {type: MarketBenchmark}"
            raise ConfigError(message, "attribution", "absent")
        return self

    def _iter_data_requirements(self) -> Iterator[tuple[KeyPath, str, str]]:
        for keys, term in self.iter_terms():
            variants = [term, term.get_absent_variant()]
            section = "objective" if self.backtest.costs is None else "costs"
            if keys[1] == section and term.code is None and term.cost_kind:
                variants.append(term.as_charged())
            for variant in filter(None, variants):
                yield from ((keys, *requirement) for requirement in iter_data_requirements(variant))
        if self.backtest.round_trades:
            yield ("backtest", "round_trades"), "prices", "remove the key"
        if self.backtest.max_fraction_liquidity is not None:
            yield ("backtest", "max_fraction_liquidity"), "volumes", "remove the key"
