"""Placeholder arguments, which prove that a call to the user's code does not depend on them."""

from typing import Any, NoReturn

_BINARY_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow and or xor"
_OTHER_OPERATORS = (
    "lt le eq ne gt ge hash bool int float index complex round trunc neg pos abs invert len iter "
    "reversed contains getitem setitem delitem repr str format reduce_ex dir"
)


class GuardedRead(BaseException):
    """Interrupts code that reads a ReadGuard. It passes through `except Exception`."""


class ReadGuard:
    """Raises GuardedRead at every operation that a subclass does not define.

    Attributes:
        was_read: Whether it has raised, since a bare `except` may suppress the exception.
    """

    was_read = False

    def _reject_read(self, operation: str) -> NoReturn:
        self.was_read = True
        raise GuardedRead

    def __getattr__(self, name: str) -> Any:
        self._reject_read(f"`{name}`")

    # `isinstance` reads this attribute.
    __class__ = property(lambda self: self._reject_read("a pandas function or a type check"))


def _define_rejection(operator: str) -> None:
    operation = "a branch" if operator == "bool" else f"`__{operator}__`"
    setattr(ReadGuard, f"__{operator}__", lambda self, *_, **__: self._reject_read(operation))


for _operator in f"{_BINARY_OPERATORS} {_OTHER_OPERATORS}".split():
    _define_rejection(_operator)
for _operator in _BINARY_OPERATORS.split():
    _define_rejection(f"r{_operator}")


class WeightsGuard(ReadGuard):
    """Replaces `current_weights`. Its labels and size are the same in every coalition."""

    def __init__(self, index: Any, original: ReadGuard | None = None) -> None:
        self.index, self.shape, self.size = index, index.shape, index.size
        self._original = original

    def set_axis(self, labels: Any) -> WeightsGuard:
        """Return a guard with other labels, a read of which counts as a read of this one."""
        return WeightsGuard(labels, self)

    def _reject_read(self, operation: str) -> NoReturn:
        if self._original is not None:
            self._original._reject_read(operation)
        super()._reject_read(operation)

    def __len__(self) -> int:
        return self.size
