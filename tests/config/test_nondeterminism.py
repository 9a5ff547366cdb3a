"""Which source makes the determinism check repeat a backtest."""

import ast

import pytest

from portexplain.config.nondeterminism import uses_entropy, uses_hash_order


def list_nodes(expression):
    return list(ast.walk(ast.parse(f"def build(names): return {expression}")))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("list(names)[:3]", True),
        ("[each for each in {'a', 'b'}]", True),
        ("next(iter(set(TICKERS) - OTHERS))", True),
        ("list(FIRST.keys() & SECOND.keys())", True),
        ("hash('a') % 2 == 0", True),
        ("sorted(names, key=len)", True),
        ("'a' in names", False),
        ("names & set('abc') == {'a'}", False),
        ("sorted(names - {'a'})[: len(names) // 2]", False),
        ("list(TICKERS)", False),
    ],
)
def test_uses_hash_order(expression, expected):
    assert uses_hash_order(list_nodes(expression), "build") is expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [("np.random.default_rng(0)", True), ("pd.Timestamp.now()", True), ("np.ones(3)", False)],
)
def test_uses_entropy(expression, expected):
    assert uses_entropy(list_nodes(expression)) is expected
