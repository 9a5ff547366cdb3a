import subprocess
import sys

SCRIPT = """
import sys
from portexplain.cli.lazy_matplotlib import defer_matplotlib_import

defer_matplotlib_import()
import cvxportfolio

assert "matplotlib" not in sys.modules
subplots = sys.modules["cvxportfolio.result"].plt.subplots

import matplotlib.pyplot

assert subplots is matplotlib.pyplot.subplots
"""


def test_matplotlib_is_not_imported_until_cvxportfolio_plots():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
