"""A cvxportfolio object that a policy holds in memory, because no `{type: ...}` describes it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, override

from portexplain.config.user_code import UserCode

if TYPE_CHECKING:
    from portexplain.problem import UserSource


@dataclass(frozen=True)
class PythonObject(UserCode):
    """Stands for a term's `type`, and takes no arguments. `digest` is that of its content.

    Attributes:
        template: A private copy of the object.
        adapt: Modifies a copy of `template` to run on a market, and returns it.
        is_return: Whether the objective adds the object, rather than subtracts it.
        is_custom: Whether the batch engine must check the object against cvxportfolio.
        is_cacheable: Whether `digest` identifies the object's behavior in other processes too.
        files: The source files of the user's classes in the object, as tracebacks name them.
    """

    template: Any = field(compare=False, repr=False)
    adapt: Callable[[Any, Any], Any] = field(compare=False, repr=False)
    is_return: bool = False
    is_custom: bool = True
    is_cacheable: bool = False
    files: frozenset[str] = frozenset()

    @override
    def to_user_source(self) -> UserSource:
        return replace(super().to_user_source(), files=self.files)
