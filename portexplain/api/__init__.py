"""The Python API, which the command line calls. Parameters are named after its options.

Each function imports its analysis when it is called, so importing this module loads no numerical
library.
"""

from portexplain.api.analyses import (
    attribute,
    backtest,
    benchmark,
    diff,
    diff_runs,
    explain_trade,
    load_game,
    select,
    sensitivity,
)
from portexplain.api.arguments import (
    ExecutionKeywords,
    Policy,
    PolicyFile,
    PolicyKeywords,
    open_versions,
)
from portexplain.api.utilities import (
    export_data,
    export_policy,
    get_schema,
    open_cache,
    read_starter_policy,
    validate,
)

__all__ = [
    "ExecutionKeywords",
    "Policy",
    "PolicyFile",
    "PolicyKeywords",
    "attribute",
    "backtest",
    "benchmark",
    "diff",
    "diff_runs",
    "explain_trade",
    "export_data",
    "export_policy",
    "get_schema",
    "load_game",
    "open_cache",
    "open_versions",
    "read_starter_policy",
    "select",
    "sensitivity",
    "validate",
]
