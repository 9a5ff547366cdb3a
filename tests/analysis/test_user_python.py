"""What the user's Python reads, prints and raises, as the commands see it."""

import os
import shutil
import sqlite3
import sys
import textwrap
from contextlib import closing

import cvxportfolio as cvx
import numpy as np
import pandas as pd
import pytest

import portexplain
from portexplain.engine import processes
from portexplain.errors import InputError, RunError
from tests.git_support import (
    commit_work_tree,
    create_repository,
    list_edits,
    run_gate,
    start_branch,
)
from tests.support import OBJECTIVE, make_random_prices, replace_sections, run_cli, write_policy

HEADER = """\
import glob, importlib, os, random, runpy, sqlite3, subprocess, sys, time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
import cvxportfolio as cvx, numpy as np, pandas as pd
HERE = Path(__file__).parent
"""
FORECASTER = """
class Signal(cvx.estimator.Estimator):
    def __init__(self):
        self.calls, self.rng = 0, np.random.default_rng(0)

    def values_in_time(self, t, past_returns, **kwargs):
        self.calls += 1
        level = {expression}
        return np.full(past_returns.shape[1] - 1, 0.01 * float(level))
"""
# The forecast is 0.01 * level: at level 1 the policy buys, and at -1 it holds cash.
UNCHANGED_CHECK = {"metric": "return", "change": "total", "min": -1e-6, "max": 1e-6}


def write_forecaster(directory, expression, setup=""):
    source = HEADER + textwrap.dedent(setup) + FORECASTER.format(expression=expression)
    (directory / "desk.py").write_text(source)
    alpha = {"type": "ReturnsForecast", "r_hat": {"type": "desk:Signal"}}
    return write_policy(
        directory,
        objective=OBJECTIVE | {"alpha": alpha},
        backtest={"end": "2021-06-04"},
        attribution={"stocks": "none"},
        checks=[UNCHANGED_CHECK],
    )


def write_rule(directory, body):
    source = f"{HEADER}def build(present):\n{textwrap.indent(textwrap.dedent(body), '    ')}"
    (directory / "desk.py").write_text(source)
    policy = write_policy(directory, backtest={"end": "2021-06-04"}, attribution={"stocks": "none"})
    return replace_sections(policy, policy={"python": "desk:build", "players": ["a", "b", "c"]})


def run_json(command, *arguments, jobs=1):
    return run_cli(command, *arguments, "--jobs", jobs, "--format", "json")


def make_level_writer(name, template="{}"):
    def write_level(directory, level):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(template.format(level))

    return write_level


def write_database(directory, level):
    with closing(sqlite3.connect(directory / "level.db")) as database, database:
        database.execute(f"PRAGMA user_version = {level}")


def write_parquet(directory, level):
    (directory / "table").mkdir(exist_ok=True)
    pd.DataFrame({"level": [level]}).to_parquet(directory / "table" / "part.parquet")


def write_marker(directory, level):
    (directory / "flags").mkdir(exist_ok=True)
    (directory / "flags" / ("keep" if level > 0 else "halt")).touch()


write_config = make_level_writer("level.cfg")
READ_CONFIG = "(HERE / ('level' + '.cfg')).read_text()"
# Name: (the expression, the code at import time, the function that writes a level).
ROUTES = {
    "import time": ("LEVEL", f"LEVEL = {READ_CONFIG}", write_config),
    "last period": (f"{READ_CONFIG} if t.day == 3 else 1", "", write_config),
    "working directory": ("Path('level.cfg').read_text()", "", write_config),
    "absolute path": ("np.loadtxt(os.environ['DESK'] + '/level.cfg')", "", write_config),
    "thread": (
        "LEVEL",
        "with ThreadPoolExecutor(1) as pool:\n"
        "    LEVEL = pool.submit(Path.read_text, HERE / 'level.cfg').result()",
        write_config,
    ),
    "missing file": ("-1 if (HERE / 'flags/halt').exists() else 1", "", write_marker),
    "listing": ("3 - 2 * len(glob.glob('flags/*'))", "", write_marker),
    "dynamic import": (
        "importlib.import_module('plugins.' + 'fast').LEVEL",
        "",
        make_level_writer("plugins/fast.py", "LEVEL = {}"),
    ),
    "sys.path": (
        "common.LEVEL",
        "sys.path.insert(0, str(HERE / 'lib'))\nimport common",
        make_level_writer("lib/common.py", "LEVEL = {}"),
    ),
    "runpy": (
        "runpy.run_path('level.py')['LEVEL']",
        "",
        make_level_writer("level.py", "LEVEL = {}"),
    ),
    "sqlite": (
        "LEVEL",
        "with closing(sqlite3.connect(f'file:{os.environ[\"DESK\"]}/level.db?mode=ro', uri=True))"
        " as database:\n    LEVEL, = database.execute('PRAGMA user_version').fetchone()",
        write_database,
    ),
    "pickled class": (
        "MODEL.LEVEL",
        "import pickle\nsys.path.insert(0, str(HERE / 'lib'))\n"
        "MODEL = pickle.loads(b'cmodels\\nModel\\n.')",
        make_level_writer("lib/models.py", "class Model:\n    LEVEL = {}"),
    ),
    "Matrix Market": (
        "scipy.io.mmread(os.environ['DESK'] + '/level.mtx')[0, 0]",
        "import scipy.io",
        make_level_writer("level.mtx", "%%MatrixMarket matrix array real general\n1 1\n{}\n"),
    ),
    "parquet": ("pd.read_parquet(HERE / 'table').level[0]", "", write_parquet),
}
UNTRACEABLE_ROUTES = {
    "attached database": (
        "LEVEL",
        "with closing(sqlite3.connect(':memory:')) as database:\n"
        "    database.execute(\"ATTACH 'level.db' AS other\")\n"
        "    LEVEL, = database.execute('PRAGMA other.user_version').fetchone()",
        write_database,
    ),
    "pyarrow": (
        "LEVEL",
        "import pyarrow.parquet as pq\n"
        "LEVEL = pq.ParquetFile('table/part.parquet').read()['level'][0].as_py()",
        write_parquet,
    ),
    "subprocess": (
        "LEVEL",
        "LEVEL = subprocess.check_output([sys.executable, '-S', 'level.py'])",
        make_level_writer("level.py", "print({})"),
    ),
}
DEFAULT_ROUTES = ("last period", "absolute path", "missing file", "dynamic import", "pyarrow")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    directory = create_repository(tmp_path / "desk")
    monkeypatch.chdir(directory)
    monkeypatch.setenv("DESK", str(directory))
    return directory


@pytest.mark.parametrize(
    "route",
    [
        pytest.param(route, marks=() if route in DEFAULT_ROUTES else pytest.mark.slow)
        for route in ROUTES | UNTRACEABLE_ROUTES
    ],
)
def test_gate_fails_on_an_edited_file(repository, route):
    expression, setup, write_level = (ROUTES | UNTRACEABLE_ROUTES)[route]
    policy = write_forecaster(repository, expression, setup)
    write_level(repository, 1)
    start_branch(repository)
    (repository / "README.md").write_text("Unrelated")
    unchanged = run_gate(policy)
    assert unchanged.code == 0, unchanged.err
    assert len(list_edits(unchanged)) == (route in UNTRACEABLE_ROUTES)
    write_level(repository, -1)
    commit_work_tree(repository)
    edited = run_gate(policy)
    assert edited.code == 1, edited.err
    assert list_edits(edited) == ["policy.objective.alpha"]
    assert os.getcwd() == str(repository)


def test_two_directories_each_read_their_own_file(repository, tmp_path):
    old = write_forecaster(repository, READ_CONFIG)
    write_config(repository, 1)
    copy = shutil.copytree(repository, tmp_path / "copy")
    assert list_edits(run_json("diff", old, copy / old.name)) == []
    write_config(copy, -1)
    assert run_json("diff", old, copy / old.name).code == 1


def test_change_check_refuses_an_untracked_file(repository):
    policy = write_forecaster(repository, READ_CONFIG)
    start_branch(repository)
    write_config(repository, 1)
    outcome = run_gate(policy)
    assert outcome.code == 2
    assert "no old version of level.cfg" in outcome.err


def test_old_version_never_reads_the_new_file_through_an_unwrapped_call(repository):
    setup = "import io\nwith io.FileIO(os.environ['DESK'] + '/level.cfg') as f: LEVEL = f.read()"
    policy = write_forecaster(repository, "LEVEL", setup)
    write_config(repository, 1)
    start_branch(repository)
    write_config(repository, -1)
    outcome = run_gate(policy)
    assert outcome.code == 4
    assert "Build the path from `__file__`" in outcome.err


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_cache_covers_a_file_that_one_coalition_reads(repository, monkeypatch, jobs):
    monkeypatch.setattr(processes, "MIN_SECONDS_FOR_POOL", -1)
    body = f"""
        print("building")
        if present & set("abc") == set("a"):
            return cvx.Uniform(leverage=float({READ_CONFIG}))
        return cvx.Uniform()
    """
    policy = write_rule(repository, body)

    def compute_shares(level, *options):
        write_config(repository, level)
        outcome = run_json("attribute", policy, *options, jobs=jobs)
        assert outcome.code == 0, outcome.err
        return outcome.json["players"], outcome.err

    first, _ = compute_shares(0.5)
    edited, _ = compute_shares(0.25)
    assert first != edited == compute_shares(0.25, "--no-cache")[0]
    restored, log = compute_shares(0.5)
    assert restored == first
    assert "Ran 0 backtests" in log
    # A run from the cache does not open the file, and still protects it.
    assert run_json("attribute", policy, "--output", repository / "level.cfg").code == 2
    assert (repository / "level.cfg").read_text() == "0.5"


def test_untraceable_reader_is_never_cached(repository):
    expression, setup, write_level = UNTRACEABLE_ROUTES["pyarrow"]
    policy = write_forecaster(repository, expression, setup)
    write_level(repository, 1)
    for _ in range(2):
        outcome = run_json("attribute", policy)
        assert "not cached: your Python uses the package `pyarrow`" in outcome.err
        assert "from the cache" not in outcome.err


def test_optional_native_reader_of_pandas_is_relocated(repository, monkeypatch, request):
    """The module stands in for PyTables, which pandas imports on demand."""
    (repository / "tables.py").write_text("__version__ = '99'\ndef open_file(path): return path")
    monkeypatch.syspath_prepend(repository)
    request.addfinalizer(lambda: sys.modules.pop("tables", None))
    setup = """
        import io
        tables = pd.compat._optional.import_optional_dependency("tables")
        LEVEL = io.FileIO(tables.open_file(os.environ["DESK"] + "/level.cfg")).read()
    """
    policy = write_forecaster(repository, "LEVEL", setup)
    write_config(repository, 1)
    start_branch(repository)
    write_config(repository, -1)
    assert run_gate(policy).code == 1


def test_print_goes_to_standard_error(repository, capfd):
    setup = "print('at import')\nos.write(1, b'descriptor')"
    outcome = run_json("backtest", write_forecaster(repository, "print('in period') or 1", setup))
    assert (outcome.code, outcome.json["schema"]) == (0, 1)
    assert "at import" in outcome.err
    assert "in period" in outcome.err
    captured = capfd.readouterr()
    assert (captured.out, "descriptor" in captured.err) == ("", True)


@pytest.mark.parametrize(
    ("expression", "setup"),
    [("1", "sys.exit(0)"), ("sys.exit() if t.day == 3 else 1", ""), ("os._exit(0)", "")],
)
def test_exit_is_a_failed_run(repository, expression, setup):
    policy = write_forecaster(repository, "1")
    start_branch(repository)
    write_forecaster(repository, expression, setup)
    for outcome in (run_gate(policy), run_json("attribute", policy)):
        assert (outcome.code, outcome.out) == (4, "")
        assert "desk.py:" in outcome.err
        assert "raised SystemExit" in outcome.err


@pytest.mark.parametrize(
    ("expression", "setup"),
    [
        ("random.random() if t.day == 3 else 1", ""),
        ("1 + time.perf_counter() % 1", ""),
        ("next(COUNTER)", "import itertools\nCOUNTER = itertools.count()"),
        ("LEVEL", "LEVEL = np.random.default_rng().random()"),
    ],
)
def test_non_deterministic_code_is_refused(repository, expression, setup):
    policy = write_forecaster(repository, expression, setup)
    for outcome in (
        run_cli("validate", policy),
        run_json("backtest", policy, "--no-cache"),
        run_json("attribute", policy),
        run_json("diff", policy, policy),
    ):
        assert outcome.code == 2
        assert "`alpha` is non-deterministic" in outcome.err


def test_non_deterministic_policy_function_is_refused(repository):
    outcome = run_json("backtest", write_rule(repository, "return cvx.Uniform(random.random())"))
    assert outcome.code == 2
    assert "the policy is non-deterministic" in outcome.err


NAMES = "[f'name{index}' for index in range(50)]"


@pytest.mark.parametrize(
    "expression",
    [
        f"np.sin(np.arange(50)) @ [int(name[4:]) for name in set({NAMES})] % 1",
        pytest.param("hash('name') % 10**9 / 10**9", marks=pytest.mark.slow),
    ],
)
def test_dependence_on_the_hash_seed_is_refused(repository, monkeypatch, expression):
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    policy = write_rule(repository, f"return cvx.Uniform(1000 * float({expression}) % 1)")
    outcome = run_json("backtest", policy)
    assert outcome.code == 2
    assert "desk:build is non-deterministic: two backtests differ" in outcome.err


@pytest.mark.slow
def test_set_order_that_changes_no_return_is_accepted(repository):
    body = f"""
        limits = [cvx.MaxWeights(0.1 + int(name[4:]) / 100) for name in set({NAMES})]
        objective = cvx.ReturnsForecast(0.001) - cvx.FullCovariance()
        return cvx.SinglePeriodOptimization(objective, limits)
    """
    outcome = run_json("backtest", write_rule(repository, body))
    assert outcome.code == 0, outcome.err


@pytest.mark.parametrize("command", ["validate", "backtest", "attribute", "explain-trade"])
def test_randomness_at_particular_holdings_is_refused(repository, command):
    # The check at equal weights never takes this branch.
    is_in_cash = "kwargs['current_weights'].iloc[-1] == 1"
    policy = write_forecaster(repository, f"0.02 + random.random() / 50 if {is_in_cash} else 1")
    options = ["--date", "2021-06-02"] if command == "explain-trade" else []
    outcome = run_cli(command, policy, *options)
    assert outcome.code == 2
    assert "desk:Signal is non-deterministic: two backtests differ" in outcome.err


def write_policy_object(directory, weight):
    policy = write_rule(directory, "pass")
    objective = f"cvx.ReturnsForecast(0.001) - {weight} * cvx.FullCovariance()"
    source = f"{HEADER}build = cvx.SinglePeriodOptimization({objective}, [cvx.LeverageLimit(1)])"
    (directory / "desk.py").write_text(source)
    return replace_sections(policy, policy={"python": "desk:build"}, checks=[UNCHANGED_CHECK])


def test_gate_fails_on_a_file_that_a_policy_object_reads(repository):
    policy = write_policy_object(repository, f"float({READ_CONFIG})")
    write_config(repository, 5)
    start_branch(repository)
    assert list_edits(run_gate(policy)) == []
    write_config(repository, 500)
    edited = run_gate(policy)
    assert (edited.code, list_edits(edited)) == (1, ["policy.python"])


def test_policy_object_with_a_random_weight_is_refused(repository):
    outcome = run_json("backtest", write_policy_object(repository, "random.random()"))
    assert outcome.code == 2
    assert "non-deterministic" in outcome.err


@pytest.mark.parametrize("expression", ["self.calls", "self.rng.random()"])
def test_state_in_the_object_is_deterministic(repository, expression):
    assert run_json("backtest", write_forecaster(repository, expression)).code == 0


def test_exception_is_reported_with_its_line(repository):
    outcome = run_json("attribute", write_forecaster(repository, "{}['x'] if t.day == 3 else 1"))
    assert outcome.code == 2
    assert "desk.py:14: desk:Signal raised KeyError: 'x'" in outcome.err
    assert "current weights" not in outcome.err


class LevelForecast(cvx.estimator.Estimator):
    def __init__(self, compute_level):
        self.compute_level = compute_level

    def values_in_time(self, past_returns, **kwargs):
        return np.full(past_returns.shape[1] - 1, 0.01 * self.compute_level())


def test_objects_in_memory_get_the_same_treatment(capsys):
    returns = make_random_prices().pct_change().dropna().assign(cash=0.0)
    data = cvx.UserProvidedMarketData(returns, cash_key="cash", min_history=pd.Timedelta("30D"))

    def run_backtest(compute_level):
        objective = cvx.ReturnsForecast(LevelForecast(compute_level))
        policy = cvx.SinglePeriodOptimization(objective, [cvx.LongOnly(applies_to_cash=True)])
        simulator = cvx.MarketSimulator(market_data=data)
        portexplain.backtest(policy, simulator, start="2021-06-01", end="2021-06-04")

    run_backtest(lambda: print("in period") or 1)
    captured = capsys.readouterr()
    assert (captured.out, "in period" in captured.err) == ("", True)
    with pytest.raises(InputError, match="non-deterministic"):
        run_backtest(lambda: np.random.default_rng().random())
    with pytest.raises(InputError, match=r"test_user_python\.py:\d+: .*ZeroDivisionError"):
        run_backtest(lambda: 1 / 0)
    with pytest.raises(RunError, match="SystemExit"):
        run_backtest(sys.exit)


def test_hooks_are_removed_after_a_run(repository):
    functions = open, os.stat, pd.read_parquet, sys.stdout
    assert run_json("backtest", write_forecaster(repository, "1")).code == 0
    assert functions == (open, os.stat, pd.read_parquet, sys.stdout)
