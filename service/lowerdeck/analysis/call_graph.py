"""Which functions refer to which."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from lowerdeck.dialects.function_like import FunctionLike
from lowerdeck.ir.operation import Operation
from lowerdeck.ir.symbols import SymbolTables, symbol_references

Graph = Mapping[FunctionLike, Iterable[FunctionLike]]


def call_graph(root: Operation, symbols: SymbolTables) -> dict[FunctionLike, list[FunctionLike]]:
    """The callees of each function with a body. Taking a function's address counts as a call."""
    graph: dict[FunctionLike, list[FunctionLike]] = {
        op: [] for op in root.walk() if isinstance(op, FunctionLike) and not op.is_declaration
    }
    for function, callees in graph.items():
        references = dict.fromkeys(reference for op in function.walk() for reference in symbol_references(op))
        targets = (symbols.lookup(function, reference) for reference in references)
        callees += [target for target in targets if isinstance(target, FunctionLike) and target in graph]
    return graph


def bottom_up(graph: Graph) -> Iterator[list[FunctionLike]]:
    """The strongly connected components, each after those that it calls (Kosaraju's algorithm)."""
    callers: dict[FunctionLike, list[FunctionLike]] = {function: [] for function in graph}
    for function, callees in graph.items():
        for callee in callees:
            callers[callee].append(function)
    seen: set[FunctionLike] = set()
    order = [function for start in graph for function in _postorder(callers, start, seen)]
    seen.clear()
    for start in reversed(order):
        if component := list(_postorder(graph, start, seen)):
            yield component


def _postorder(graph: Graph, start: FunctionLike, seen: set[FunctionLike]) -> Iterator[FunctionLike]:
    stack = [] if start in seen else [(start, iter(graph[start]))]
    seen.add(start)
    while stack:
        function, edges = stack[-1]
        following = next((target for target in edges if target not in seen), None)
        if following is None:
            stack.pop()
            yield function
        else:
            seen.add(following)
            stack.append((following, iter(graph[following])))
