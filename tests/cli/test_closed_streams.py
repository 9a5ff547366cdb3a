"""A reader that has gone away changes neither the exit code nor the other outputs."""

import os
import subprocess
import sys

import pytest

from tests.support import REPO, run_cli, write_policy

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses the shell's redirections")


def run_with_broken_pipe(redirection, *arguments):
    """Standard output is a pipe without a reader, unless `redirection` changes that."""
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-m", "portexplain"]
    with os.fdopen(write_descriptor, "wb") as pipe:
        return subprocess.run(
            [*command, *arguments], stdout=pipe, stderr=subprocess.PIPE, text=True, cwd=REPO
        )


@pytest.mark.parametrize(
    ("redirection", "options"),
    [("", ()), (">&-", ()), ("2>&1", ()), (">&- 2>&-", ()), ("", ("--output", "/dev/stdout"))],
)
def test_failed_check_keeps_its_exit_code(tmp_path, redirection, options):
    policy = write_policy(tmp_path, checks=[{"metric": "sharpe", "min": 999}])
    assert run_cli("attribute", policy).code == 1  # The subprocess reads this from the cache.
    junit = tmp_path / "checks.xml"
    process = run_with_broken_pipe(redirection, "attribute", policy, "--junit", junit, *options)
    assert (process.returncode, "Error" in process.stderr) == (1, False)
    assert "<failure" in junit.read_text()


@pytest.mark.parametrize("redirection", ["", ">&-"])
@pytest.mark.parametrize("argument", ["--help", "--version"])
def test_help_and_version_exit_0(redirection, argument):
    process = run_with_broken_pipe(redirection, argument)
    assert (process.returncode, process.stderr) == (0, "")
