"""The thread pools of the loaded native libraries, such as BLAS."""

import sys
from functools import lru_cache

from threadpoolctl import ThreadpoolController


def get_thread_pools() -> ThreadpoolController:
    """Return a controller. The scan takes milliseconds, so it repeats only after an import."""
    return _scan_libraries(len(sys.modules))


@lru_cache(maxsize=1)
def _scan_libraries(module_count: int) -> ThreadpoolController:
    return ThreadpoolController()
