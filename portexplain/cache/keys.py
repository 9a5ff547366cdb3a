"""Cache keys, which cover everything that a cached number depends on."""

import hashlib
import json
import platform
from functools import cache
from importlib import metadata

from portexplain.version import __version__, compute_source_digest

NUMERICAL_PACKAGES = ("cvxportfolio", "cvxpy", "clarabel", "numba", "numpy", "pandas", "scipy")


def compute_cache_key(*parts: object) -> str:
    """Return the SHA-256 of `parts`, the numerical packages' versions and portexplain's source."""
    text = json.dumps(
        [parts, get_package_versions(), compute_source_digest()], sort_keys=True, default=str
    )
    return hashlib.sha256(text.encode()).hexdigest()


@cache
def get_package_versions() -> dict[str, str]:
    versions = {"portexplain": __version__, "python": platform.python_version()}
    return versions | {package: metadata.version(package) for package in NUMERICAL_PACKAGES}
