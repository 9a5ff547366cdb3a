"""Calls a policy function once for all the coalitions that give the same answers to its tests."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from portexplain.arrays import BoolArray, IntArray
from portexplain.errors import InputError

# A function that tests more names than this has too many outcomes for a call to be shared.
_MAX_TESTED_NAMES = 32


@dataclass
class _Trace:
    tested: dict[str, None] = field(default_factory=dict)  # an ordered set
    is_complete: bool = True  # whether the call read nothing but membership in `tested`


class _TracedNames(Set[str]):
    """The present names, recording how they are read. C code would bypass a frozenset subclass."""

    def __init__(self, present: frozenset[str], known: Mapping[str, int], trace: _Trace) -> None:
        self._present, self._known, self._trace = present, known, trace

    def __contains__(self, name: Any) -> bool:
        if name in self._known:
            self._trace.tested[name] = None
        return name in self._present

    def issuperset(self, names: Iterable[Any]) -> bool:
        return all(name in self for name in names)

    def intersection(self, *others: Iterable[Any]) -> Any:
        return self & frozenset(others[0]).intersection(*others[1:]) if others else self._read_all()

    def __ge__(self, other: Any) -> bool:
        return self.issuperset(other) if isinstance(other, Set) else NotImplemented

    @classmethod
    def _from_iterable(cls, names: Iterable[Any]) -> frozenset[Any]:
        return frozenset(names)

    def _read_all(self) -> frozenset[str]:
        self._trace.is_complete = False
        return self._present

    def __iter__(self) -> Iterator[str]:
        return iter(self._read_all())

    def __len__(self) -> int:
        return len(self._read_all())

    def __hash__(self) -> int:
        return hash(self._read_all())

    def __repr__(self) -> str:
        return repr(self._read_all())

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._read_all().__reduce_ex__(protocol)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._read_all(), name)

    # `isinstance` reads this attribute, which is the same in every coalition.
    __class__ = frozenset  # type: ignore[assignment]


@dataclass
class _Node[Result]:
    """A node of a decision tree: a test of one name, a shared result, or not yet visited."""

    flag_index: int | None = None
    children: tuple[_Node[Result], ...] = ()  # for an absent and for a present name
    result: Result | None = None
    is_opaque: bool = False  # each coalition needs its own call


class PolicyCalls[Result]:
    """Memoizes `convert(build_policy(present))` by the membership tests that the function makes.

    Attributes:
        stored_count: The number of results that are memoized.
    """

    def __init__(
        self,
        build_policy: Callable[[Any], Any],
        convert: Callable[[Any], Result],
        names: Iterable[str],
    ) -> None:
        self._build_policy, self._convert = build_policy, convert
        self._indices = {name: index for index, name in enumerate(names)}
        self._names = np.array(list(self._indices), dtype=object)
        self._root, self.stored_count = _Node[Result](), 0

    def iter_results(self, flags: BoolArray) -> Iterator[tuple[IntArray, Result, BoolArray]]:
        """Yield (rows of `flags`, their result, the mask of the names that it may depend on).

        Args:
            flags: Whether each name is present, of shape (coalitions, names).
        """
        pending = [(self._root, np.arange(len(flags)), np.zeros(flags.shape[1], dtype=bool))]
        while pending:
            node, rows, tested = pending.pop()
            if not len(rows):
                continue
            if node.flag_index is not None:
                tested, is_present = tested.copy(), flags[rows, node.flag_index]
                tested[node.flag_index] = True
                parts = rows[~is_present], rows[is_present]
                pending += zip(node.children, parts, (tested, tested), strict=True)
            elif node.result is not None:
                yield rows, node.result, tested
            elif node.is_opaque:
                for row in rows:
                    policy = self._build_policy(frozenset(self._names[flags[row]]))
                    yield np.array([row]), self._convert(policy), np.ones_like(tested)
            else:
                self._extend_tree(node, flags[rows[0]], tested)
                pending.append((node, rows, tested))

    def _extend_tree(self, node: _Node[Result], flags: BoolArray, tested: BoolArray) -> None:
        """Call the function for one coalition, and add the path of its tests below `node`."""
        trace, policy = _Trace(), None
        names = _TracedNames(frozenset(self._names[flags]), self._indices, trace)
        reference = weakref.ref(names)
        with suppress(InputError):  # raised again by the call with a real frozenset
            policy = self._build_policy(names)
        del names
        # Whatever still holds the names could read them later.
        is_shared = policy is not None and trace.is_complete and reference() is None
        indices = [self._indices[name] for name in trace.tested]
        if not is_shared or len(indices) > _MAX_TESTED_NAMES:
            node.is_opaque = True
            return
        for index in indices:
            if not tested[index]:
                node.flag_index, node.children = index, (_Node(), _Node())
                node = node.children[int(flags[index])]
        node.result = self._convert(policy)
        self.stored_count += 1
