"""User-facing errors. A message names the location, the cause and the fix."""

# 128 + SIGINT, as shells report it.
INTERRUPTED_EXIT_CODE = 130


class PortexplainError(Exception):
    """Base class. The CLI prints the message without a traceback and exits with `exit_code`."""

    exit_code: int


class InputError(PortexplainError):
    """The policy, the data or an option is invalid, or the policy is infeasible or unbounded.

    Args:
        location: The `file:line` with which the message starts, if it does.
        summary: Replaces the default result of `get_summary`.
    """

    exit_code = 2

    def __init__(self, *args: object, location: str = "", summary: str = "") -> None:
        super().__init__(*args)
        self.location, self.summary = location, summary

    def get_summary(self) -> str:
        """Return the cause as a clause, without location or remedy, to quote in other text."""
        first_sentence, _, _ = str(self).removeprefix(f"{self.location}: ").partition(". ")
        return self.summary or first_sentence.rstrip(".")


class RunError(PortexplainError):
    """The input is valid, but a solver, a download or a disk operation failed."""

    exit_code = 4
