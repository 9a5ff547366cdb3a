"""A message names an option as its caller spells it."""

import pytest

import portexplain
from tests.support import run_cli, write_policy


def test_error_names_the_flag_or_the_argument(tmp_path):
    policy = write_policy(tmp_path)
    assert "--max-drops is 0" in run_cli("select", policy, "--max-drops", 0).err
    with pytest.raises(portexplain.InputError, match=r"^`max_drops` is 0"):
        portexplain.select(policy, max_drops=0)
    with pytest.raises(portexplain.InputError, match=r"^`metrics`: there is no metric"):
        portexplain.attribute(policy, metrics=["alpha"])


def test_cached_notes_keep_the_spelling_of_each_caller(tmp_path):
    policy = write_policy(tmp_path)
    options = ["--estimator", "permutation", "--budget", 30, "--interactions", "--format", "json"]
    for _ in range(2):
        notes = " ".join(run_cli("attribute", policy, *options).json["notes"])
        assert "--budget" in notes and "`budget`" not in notes
        result = portexplain.attribute(
            policy, estimator="permutation", budget=30, interactions=True
        )
        notes = " ".join(result.notes)
        assert "`budget`" in notes and "--" not in notes
