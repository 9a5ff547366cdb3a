"""Scans the user's source for constructs that may be non-deterministic. A match is no error."""

import ast
from collections.abc import Sequence

_HASH_FUNCTIONS = frozenset({"set", "frozenset", "hash"})
# Their result does not depend on the order of their argument.
_UNORDERED_FUNCTIONS = frozenset({"sorted", "len", "isin"})
_ENTROPY_NAMES = frozenset({"random", "secrets", "uuid", "urandom", "time", "now", "rvs", "sample"})


def uses_hash_order(nodes: Sequence[ast.AST], name: str) -> bool:
    """Test whether a set, or a hash, is used other than in a comparison or by `sorted` or `len`.

    Args:
        nodes: Every node of the source.
        name: The referenced object. If it is a function, its first argument is a set.
    """
    set_names = {
        argument.arg
        for node in nodes
        if isinstance(node, ast.FunctionDef) and node.name == name
        for argument in (*node.args.posonlyargs, *node.args.args)[:1]
    }
    unordered = [each for node in nodes for each in _list_unordered_operands(node)]
    for node in unordered:  # It grows by the operands of set operations.
        if isinstance(node, ast.BinOp):
            unordered += node.left, node.right
    # A hash in a comparison still decides it.
    exempt = {node for node in unordered if _get_callee(node) != "hash"}
    return any(_is_hashed(node, set_names) for node in nodes if node not in exempt)


def uses_entropy(nodes: Sequence[ast.AST]) -> bool:
    """Test whether a name suggests random numbers, seeded or not, or the clock."""
    return any(not _ENTROPY_NAMES.isdisjoint(_get_identifier(node).split(".")) for node in nodes)


def _list_unordered_operands(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Compare(left=left, comparators=comparators):
            return [left, *comparators]
        # With a `key`, ties keep their order.
        case ast.Call(args=arguments, keywords=[]) if _get_callee(node) in _UNORDERED_FUNCTIONS:
            return arguments
    return []


def _is_hashed(node: ast.AST, set_names: set[str]) -> bool:
    match node:
        case ast.Set() | ast.SetComp():
            return True
        case ast.Name(id=name):
            return name in set_names
        case ast.BinOp(left=left, right=right):  # An operation on dict views returns a set.
            return "keys" in (_get_callee(left), _get_callee(right))
    return _get_callee(node) in _HASH_FUNCTIONS


def _get_callee(node: ast.AST) -> str:
    return _get_identifier(node.func) if isinstance(node, ast.Call) else ""


def _get_identifier(node: ast.AST) -> str:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.ImportFrom(module=str(name)):
            return name
    return ""
