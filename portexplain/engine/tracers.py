"""Substitutes for the portfolio's state, which hold no numbers and record what is done with them.

A tracer supports the operations that it can repeat exactly for a batch of portfolios. Any other
use, such as a branch on its value, is rejected. A rule that finishes without a rejection has
therefore executed the statements that it would execute for every coalition.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from portexplain.arrays import FloatArray, IntArray
from portexplain.engine.read_guard import ReadGuard
from portexplain.engine.tape import VALUE, Register, Tape, TraceGuard

# The index of a Series, the length of an array, or None for a number.
type _Labels = pd.Index | int | None

_ARITHMETIC = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "pow": np.power,
}
_LOGIC = {"and": np.logical_and, "or": np.logical_or}
_COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute}
_NUMERIC_UFUNCS = (
    *_ARITHMETIC.values(),
    *_UNARY.values(),
    *(np.sign, np.sqrt, np.square, np.maximum, np.minimum),
)


class _Tracer(ReadGuard):
    """An argument of which every use is rejected, unless a subclass defines that use."""

    _guard: TraceGuard
    _argument_name: str

    def _reject_read(self, operation: str) -> NoReturn:
        self._guard.reject_trace(f"it applies {operation} to {self._argument_name}")

    def __getattr__(self, name: str) -> Any:
        # cvxportfolio tests for these to find nested estimators and to detect a Series.
        if name.endswith("_recursive") or name == "values":
            raise AttributeError(name)
        return super().__getattr__(name)


class TracedNames(_Tracer):
    """The set of present names, which answers only whether it contains one of `players`."""

    _argument_name = "the set of present names"

    def __init__(self, guard: TraceGuard, players: Mapping[str, bool]) -> None:
        self._guard, self._players = guard, players

    def __contains__(self, name: str) -> bool:
        if name not in self._players:
            self._guard.reject_trace(f"it tests whether {name} is present")
        return self._players[name]

    def __deepcopy__(self, memo: object) -> Self:
        return self


class TracedNumber(_Tracer):
    """A number that depends on the portfolio."""

    _argument_name = "the portfolio's weights or value"
    __pandas_priority__ = 10_000  # above that of a Series, whose operators then defer to these

    def __init__(self, tape: Tape, register: Register, is_boolean: bool = False) -> None:
        self._guard, self._tape, self._register = tape.guard, tape, register
        self._is_boolean = is_boolean

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Give `isinstance` the real argument's answer. Reading the numbers is still rejected."""
        if type(self) is TracedSeries:
            return pd.Series
        if self._register != VALUE:  # it may be a Python or a numpy number
            self._reject_read("a pandas function or a type check")
        return float

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            self._reject_read(f"`numpy.{ufunc.__name__}` with options")
        return self._apply_ufunc(ufunc, *operands)

    def _apply_ufunc(self, ufunc: Any, *operands: Any) -> TracedNumber:
        is_boolean = all(map(_is_boolean, operands))
        is_comparison = ufunc in _COMPARISONS.values()
        # Python, numpy and pandas disagree on the arithmetic of two booleans.
        if not is_comparison and ufunc not in (_LOGIC.values() if is_boolean else _NUMERIC_UFUNCS):
            self._reject_read(f"`numpy.{ufunc.__name__}`")
        indexes = [labels for labels in map(_get_labels, operands) if labels is not None]
        lengths = (len(each) for each in operands if _is_array(each))
        labels = indexes[0] if indexes else next(lengths, None)
        if labels is None and self._may_divide_by_zero(ufunc, operands):
            self._reject_read("a division or a power of single numbers")
        if len(indexes) == 2 and not indexes[0].equals(indexes[1]):
            if is_comparison or any(map(_is_boolean, operands)):
                self._reject_read("a condition with other labels")
            labels = _make_positions(indexes[0]).align(_make_positions(indexes[1]))[0].index
            operands = tuple(operand.reindex(labels) for operand in operands)
        return self._record_elementwise(ufunc, operands, labels, is_boolean or is_comparison)

    def _may_divide_by_zero(self, ufunc: Any, operands: tuple[Any, ...]) -> bool:
        """Python's floats then raise an exception, which a rule may catch as a branch."""
        if ufunc is np.divide:
            return is_tracer(operands[1]) and not self._tape.is_monomial(operands[1]._register)
        return ufunc is np.power and (
            is_tracer(operands[1]) or not self._tape.is_monomial(operands[0]._register)
        )

    def _record_elementwise(
        self,
        function: Callable[..., np.ndarray],
        operands: tuple[Any, ...],
        labels: _Labels,
        is_boolean: bool = False,
    ) -> Any:
        """Return the tracer of an elementwise `function`, whose operands all have `labels`."""
        inputs = [self._convert_operand(operand, labels) for operand in operands]
        return self._wrap_register(
            self._tape.record_operation(function, *inputs), labels, is_boolean
        )

    def _wrap_register(self, register: Register, labels: _Labels, is_boolean: bool) -> Any:
        if labels is None:
            return TracedNumber(self._tape, register, is_boolean)
        if isinstance(labels, int):
            return TracedArray(self._tape, register, labels, is_boolean)
        return TracedSeries(self._tape, register, labels, is_boolean)

    def _check_defaults(self, method: str, *arguments: Any) -> None:
        if any(argument is not None for argument in arguments):
            self._reject_read(f"`{method}` with options")

    def _reduce_entries(self, function: Callable[..., np.ndarray]) -> Any:
        reduction = partial(function, axis=1, keepdims=True)
        return self._wrap_register(
            self._tape.record_operation(reduction, self._get_register()), None, False
        )

    def _take_entries(self, positions: IntArray, labels: _Labels) -> Any:
        register = self._tape.record_operation(np.take, self._get_register(), positions, 1)
        return self._wrap_register(register, labels, self._is_boolean)

    def _get_register(self) -> Register:
        if self._tape.output is not None:
            self._guard.reject_trace("it keeps the portfolio's weights or value for a later period")
        return self._register

    def _convert_operand(self, operand: Any, labels: _Labels) -> Register | np.ndarray:
        """Return the Register of a tracer, or a copy of a constant, which the rule may change."""
        own_labels = _get_labels(operand)
        if own_labels is not None and not own_labels.equals(labels):
            self._reject_read("a Series with other labels")
        length = len(labels) if isinstance(labels, pd.Index) else labels
        if _is_array(operand) and operand.shape != (length,):
            self._reject_read("an array of another shape")
        if is_tracer(operand):
            return operand._get_register()
        constant = np.array(operand)
        is_plain = type(operand) in (pd.Series, np.ndarray) or np.isscalar(operand)
        if not is_plain or constant.dtype.kind not in "bif":
            self._reject_read(f"an operand of type {type(operand).__name__}")
        return constant


class TracedArray(TracedNumber):
    """A read-only numpy vector that depends on the portfolio. DataEstimator makes one."""

    def __init__(self, tape: Tape, register: Register, length: int, is_boolean: bool) -> None:
        super().__init__(tape, register, is_boolean)
        self.shape = (length,)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        if is_tracer(key) or isinstance(key, tuple):
            self._reject_read("a computed index")
        positions = np.arange(len(self))[key]
        if positions.ndim > 1:
            self._reject_read("an index of two dimensions")
        length = len(positions) if positions.ndim else None
        return self._take_entries(np.array(positions, ndmin=1), length)

    def copy(self) -> Self:
        return self

    def sum(self, *arguments: Any, **options: Any) -> Any:
        self._check_defaults("sum", *arguments, *options.values())
        return self._reduce_entries(np.sum)


class TracedSeries(TracedNumber):
    """A Series of which the labels are known, and the values depend on the portfolio."""

    _labels: pd.Index

    def __init__(
        self, tape: Tape, register: Register, labels: pd.Index, is_boolean: bool = False
    ) -> None:
        super().__init__(tape, register, is_boolean)
        self._labels = labels

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "index":
            name, value = "_labels", _make_positions(self._labels).set_axis(value).index
        elif not name.startswith("_"):
            self._reject_read(f"an assignment to `{name}`")
        super().__setattr__(name, value)

    @property
    def index(self) -> pd.Index:
        return self._labels

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    @property
    def size(self) -> int:
        return len(self)

    @property
    def values(self) -> Any:
        self._tape.has_views = True
        return self._wrap_register(self._get_register(), len(self), self._is_boolean)

    def to_numpy(self, *arguments: Any, **options: Any) -> Any:
        self._check_defaults("to_numpy", *arguments, *options.values())
        return self.values

    @property
    def loc(self) -> _Indexer:
        return _Indexer(self, _make_positions(self._labels).loc)

    @property
    def iloc(self) -> _Indexer:
        return _Indexer(self, _make_positions(self._labels).iloc)

    def __len__(self) -> int:
        return len(self._labels)

    def __contains__(self, label: Any) -> bool:
        return label in self._labels

    def __iter__(self) -> Iterator[TracedNumber]:
        return (self._take_entries(np.array([position]), None) for position in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return _Indexer(self, _make_positions(self._labels))[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        _Indexer(self, _make_positions(self._labels))[key] = value

    def __invert__(self) -> Any:
        if not self._is_boolean:
            self._reject_read("`~`")
        return self._record_elementwise(np.logical_not, (self,), self._labels, is_boolean=True)

    def __matmul__(self, other: Any) -> Any:
        return self._record_elementwise(np.multiply, (self, other), self._labels)._reduce_entries(
            np.sum
        )

    __rmatmul__ = dot = __matmul__

    def copy(self, *_: Any, **__: Any) -> Any:
        return self._wrap_register(self._register, self._labels, self._is_boolean)

    __copy__ = __deepcopy__ = copy

    def set_axis(self, labels: Any) -> Any:
        if len(labels) != len(self):
            self._reject_read("`set_axis` with another length")
        return self._wrap_register(self._register, pd.Index(labels), self._is_boolean)

    def abs(self) -> Any:
        return self._apply_ufunc(np.absolute, self)

    def sum(self, *arguments: Any, **options: Any) -> Any:
        self._check_defaults("sum", *arguments, *options.values())
        return self._reduce_entries(np.nansum)

    def mean(self, *arguments: Any, **options: Any) -> Any:
        self._check_defaults("mean", *arguments, *options.values())
        return self._reduce_entries(np.nanmean)

    def reindex(self, labels: Any = None, *arguments: Any, **options: Any) -> Any:
        self._check_defaults("reindex", *arguments, *options.values())
        positions = _make_positions(self._labels).reindex(labels)
        if self._is_boolean:
            self._reject_read("`reindex`")
        taken = self._take_entries(positions.fillna(0).to_numpy(np.int64), positions.index)
        return taken.where(positions.notna())

    def where(self, cond: Any, other: Any = np.nan, **options: Any) -> Any:
        self._check_defaults("where", *options.values())
        if self._is_boolean or _is_boolean(other) or not _is_boolean(cond):
            self._reject_read("`where` with these types")
        return self._record_elementwise(np.where, (cond, self, other), self._labels)

    def clip(self, lower: Any = None, upper: Any = None, **options: Any) -> Any:
        self._check_defaults("clip", *options.values())
        lower, upper = -np.inf if lower is None else lower, np.inf if upper is None else upper
        if self._is_boolean or not (np.isscalar(lower) and np.isscalar(upper) and lower <= upper):  # type: ignore[operator]
            self._reject_read("`clip` with these bounds")
        return self._record_elementwise(np.clip, (self, lower, upper), self._labels)

    def _put_entries(self, positions: IntArray, labels: _Labels, value: Any) -> None:
        if self._is_boolean or _is_boolean(value):
            self._reject_read("an assignment of booleans")
        operands = self._get_register(), positions, self._convert_operand(value, labels)
        self._assign_values(
            self._wrap_register(
                self._tape.record_operation(_put_columns, *operands), self._labels, False
            )
        )

    def _assign_values(self, result: TracedSeries) -> Self:
        """Take the values of `result` in place, as every alias of a Series would."""
        if self._tape.has_views:
            self._reject_read("an assignment after `values`")
        if not result._labels.equals(self._labels):
            result = result.reindex(self._labels)
        self._register, self._is_boolean = result._register, result._is_boolean
        return self


class _Indexer:
    """Selects from a TracedSeries the entries that pandas selects from their positions."""

    def __init__(self, series: TracedSeries, positions: Any) -> None:
        self._series, self._positions = series, positions

    def __getitem__(self, key: Any) -> Any:
        return self._series._take_entries(*self._select_positions(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(key) is TracedSeries and np.isscalar(value):
            self._series._assign_values(self._series.where(~key, value))
        else:
            self._series._put_entries(*self._select_positions(key), value)

    def _select_positions(self, key: Any) -> tuple[IntArray, _Labels]:
        if is_tracer(key) or callable(key) or isinstance(key, tuple):
            self._series._reject_read("a computed index")
        try:
            selected = self._positions[key]
        except LookupError:  # an assignment would add the label
            self._series._reject_read(f"the unknown index {key!r}")
        return np.array(selected, ndmin=1), _get_labels(selected)


def _define_operators() -> None:
    def apply_forward(ufunc: Any) -> Callable[..., Any]:
        return lambda self, *others: self._apply_ufunc(ufunc, self, *others)

    def apply_reflected(ufunc: Any) -> Callable[..., Any]:
        return lambda self, other: self._apply_ufunc(ufunc, other, self)

    def apply_in_place(ufunc: Any) -> Callable[..., Any]:
        return lambda self, other: self._assign_values(self._apply_ufunc(ufunc, self, other))

    for name, ufunc in (*_ARITHMETIC.items(), *_LOGIC.items()):
        setattr(TracedNumber, f"__r{name}__", apply_reflected(ufunc))
        setattr(TracedSeries, f"__i{name}__", apply_in_place(ufunc))
        setattr(TracedArray, f"__i{name}__", lambda self, _: self._reject_read("an assignment"))
    for operators in (_ARITHMETIC, _LOGIC, _COMPARISONS, _UNARY):
        for name, function in operators.items():
            setattr(TracedNumber, f"__{name}__", apply_forward(function))


_define_operators()


def is_tracer(value: Any) -> bool:
    return type(value) in (TracedNumber, TracedArray, TracedSeries)


def is_traced_on(tracer: TracedNumber, tape: Tape) -> bool:
    return tracer._tape is tape


def get_traced_output(target: Any, universe: pd.Index) -> Register:
    """Return the Register that holds the entries of the tracer `target` for `universe`."""
    is_aligned = (
        len(target) == len(universe) if _is_array(target) else target.index.equals(universe)
    )
    return (target if is_aligned else target.reindex(universe))._get_register()


def _get_labels(operand: Any) -> pd.Index | None:
    return operand.index if type(operand) in (TracedSeries, pd.Series) else None


def _is_array(operand: Any) -> bool:
    return type(operand) is TracedArray or (type(operand) is np.ndarray and operand.ndim > 0)


def _is_boolean(operand: Any) -> bool:
    return operand._is_boolean if is_tracer(operand) else np.asarray(operand).dtype.kind == "b"


def _make_positions(labels: pd.Index) -> pd.Series:
    return pd.Series(np.arange(len(labels)), labels)


def _put_columns(array: FloatArray, positions: IntArray, values: FloatArray) -> FloatArray:
    result = array.astype(float)
    result[:, positions] = values
    return result
