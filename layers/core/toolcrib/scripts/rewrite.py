"""Turns Python that Monty lacks into calls of the prelude that mean the same."""

import ast
import builtins
import datetime
import inspect
from typing import Any

from toolcrib.scripts.features import METHODS, Features
from toolcrib.scripts.names import Names, imports

# The prelude's name in a script.
PRELUDE = "_toolcrib"

# What the prelude supplies, by its full name in Python.
SUPPLIED = {
    "asyncio.gather": "gather",
    "asyncio.TimeoutError": "timeout_error",
    "builtins.call": "call",
    "builtins.stored": "stored",
    "builtins.ConnectionError": "os_error",
    "builtins.IOError": "os_error",
    "builtins.exit": "stop",
    "builtins.next": "next_item",
    "collections.OrderedDict": "OrderedDict",
    "datetime.UTC": "UTC",
    "datetime.datetime.today": "today",
    "datetime.datetime.utcfromtimestamp": "utcfromtimestamp",
    "datetime.datetime.utcnow": "utcnow",
    "heapq.nlargest": "nlargest",
    "heapq.nsmallest": "nsmallest",
    "io.StringIO": "StringIO",
    "operator.itemgetter": "itemgetter",
    "re.sub": "re_sub",
    "statistics.mean": "mean",
    "statistics.pstdev": "pstdev",
    "statistics.pvariance": "pvariance",
    "statistics.stdev": "stdev",
    "statistics.variance": "variance",
    "sys.exit": "stop",
}
# The prelude has a function of each name, which takes the method's owner first.
SUPPLIED_METHODS = {"difference", "intersection", "isocalendar", "sub", "union"}
TOOL_CALLS = {"builtins.call", "builtins.stored"}

# These may stop before a generator's end, which may be endless or raise an error further on.
_EARLY_STOPPERS = {
    *("builtins.all", "builtins.any", "builtins.next"),
    *("itertools.islice", "itertools.takewhile"),
}
_TYPES = {
    f"{kind.__module__}.{kind.__name__}": kind
    for kind in (str, bytes, list, dict, set, datetime.date, datetime.datetime, datetime.timedelta)
}
_EXCEPTIONS = {
    f"builtins.{name}"
    for name, value in vars(builtins).items()
    if isinstance(value, type) and issubclass(value, BaseException)
}


def rewrite(tree: ast.Module, names: Names, features: Features) -> tuple[str, dict[int, int]]:
    """Return the new code, and the script's own line for each of its lines. The tree is spent."""
    tree = _Rewriter(names, features).visit(tree)
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr):
        last.value = _prelude_call("show", last.value)
    tree.body.append(ast.Expr(_prelude_call("finish")))
    code = ast.unparse(ast.fix_missing_locations(tree))
    pairs = zip(_statements(ast.parse(code)), _statements(tree), strict=True)
    return code, {new.lineno: old.lineno for new, old in pairs}


def is_unbound_method(full_name: str) -> bool:
    """Whether this is like `str.lower`, a method that takes its owner as the first argument."""
    owner, _, name = full_name.rpartition(".")
    return owner in _TYPES and inspect.ismethoddescriptor(getattr(_TYPES[owner], name, None))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, names: Names, features: Features) -> None:
        self._names = names
        self._features = features
        self._function_depth = 0

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> list[ast.stmt]:
        """Drop what Monty cannot import. The check has shown that the script can do without."""
        statements: list[ast.stmt] = []
        for alias, name, meaning in imports(node):
            single: ast.stmt = ast.Import([alias])
            if isinstance(node, ast.ImportFrom):
                single = ast.ImportFrom(node.module, [alias], node.level)
            if meaning in SUPPLIED:
                single = ast.Assign([ast.Name(name, ast.Store())], _prelude(SUPPLIED[meaning]))
            elif self._names.resolve(ast.Name(name)) and not self._can_import(single):
                single = ast.Pass()
            statements.append(ast.copy_location(single, node))
        return statements

    visit_ImportFrom = visit_Import

    def _can_import(self, statement: ast.stmt) -> bool:
        return self._features.runs(ast.unparse(statement))

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        self._function_depth += 1
        self.generic_visit(node)
        self._function_depth -= 1
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Return(self, node: ast.Return) -> ast.AST:
        self.generic_visit(node)
        if node.value and not self._function_depth:
            node.value = _prelude_call("show", node.value)
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._supplied(node) or node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        """Rewrite an attribute that is not called on the spot."""
        if supplied := self._supplied(node):
            return supplied
        is_unbound = is_unbound_method(self._names.resolve(node) or "")
        node.value = self.visit(node.value)
        if not isinstance(node.ctx, ast.Load):
            return node
        if node.attr == "__class__":
            return _prelude_call("type_of", node.value)
        if is_unbound or node.attr in METHODS:
            method = f"owner.{node.attr}("
            if node.attr in SUPPLIED_METHODS:
                method = f"{PRELUDE}.{node.attr}(owner, "
            invoke: ast.expr = _parse(f"lambda owner, *args, **kwargs: {method}*args, **kwargs)")
            if is_unbound:
                return invoke
            return _prelude_call("method", node.value, ast.Constant(node.attr), invoke)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        called = self._names.resolve(node.func)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        if called in TOOL_CALLS:
            # A gathered call fails in a task of its own, whose traceback has no line of the script.
            node.keywords.append(ast.keyword("line", ast.Constant(node.lineno)))
        elif called in _EARLY_STOPPERS:
            node.args = [_lazy(argument) for argument in node.args]
        elif called in _EXCEPTIONS and node.args:
            node.args = [_prelude_call("message", *node.args)]

        function = node.func
        is_replaced = called in SUPPLIED or is_unbound_method(called or "")
        if is_replaced or not isinstance(function, ast.Attribute):
            node.func = self.visit(function)
        elif function.attr in SUPPLIED_METHODS - self._names.own_attributes:
            node.args.insert(0, self.visit(function.value))
            node.func = _prelude(function.attr)
        else:
            function.value = self.visit(function.value)
        return node

    def visit_Delete(self, node: ast.Delete) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for target in node.targets:
            statement: ast.stmt
            if isinstance(target, ast.Subscript):
                container, key = self.visit(target.value), _as_value(self.visit(target.slice))
                statement = ast.Expr(_prelude_call("delete", container, key))
            elif isinstance(target, ast.Name):
                statement = ast.Assign([target], ast.Constant(None))
            else:
                statement = ast.Delete([target])
            statements.append(ast.copy_location(statement, node))
        return statements

    def _supplied(self, node: ast.Name | ast.Attribute) -> ast.expr | None:
        name = SUPPLIED.get(self._names.resolve(node) or "")
        return _prelude(name) if name and isinstance(node.ctx, ast.Load) else None


def _lazy(node: ast.expr) -> ast.expr:
    # Neither `await` nor `:=` keeps its meaning inside a lambda.
    if not isinstance(node, ast.GeneratorExp) or any(
        isinstance(part, ast.Await | ast.NamedExpr) for part in ast.walk(node)
    ):
        return node
    outer = node.generators[0]
    items, outer.iter = outer.iter, _parse("[_item]")
    expand = _parse("lambda _item: None")
    expand.body = ast.ListComp(node.elt, node.generators)
    return _prelude_call("lazily", items, expand)


def _as_value(key: ast.expr) -> ast.expr:
    if not isinstance(key, ast.Slice):
        return key
    bounds = [bound or ast.Constant(None) for bound in (key.lower, key.upper, key.step)]
    return ast.Call(ast.Name("slice"), bounds, [])


def _prelude(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(PRELUDE), name, ast.Load())


def _prelude_call(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(_prelude(name), list(arguments), [])


def _parse(expression: str) -> Any:
    return ast.parse(expression, mode="eval").body


def _statements(tree: ast.AST) -> list[ast.stmt]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
