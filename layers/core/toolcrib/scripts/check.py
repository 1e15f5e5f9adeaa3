"""Finds what would stop a script in Monty, before the script has called anything."""

import ast
import builtins

from toolcrib.scripts.features import Features
from toolcrib.scripts.names import Names, imports
from toolcrib.scripts.rewrite import SUPPLIED, SUPPLIED_METHODS, TOOL_CALLS, is_unbound_method
from toolcrib.scripts.script import MODULES

NO_OUTSIDE = "A script has no files, environment or network. Use `await call(name, arguments)`."
_GATHER = "Pass all the calls to `asyncio.gather`, which limits how many run at once."

# What to write instead, by a full name or the start of one.
_INSTEAD = {
    "asyncio": _GATHER,
    "asyncio.wait_for": "Await the call itself, which has its tool's own timeout.",
    "builtins.callable": "Test the value with `isinstance`.",
    "builtins.super": "Call the base class's method by its name, as in `Base.method(self)`.",
    "calendar": "Use `datetime.date` and `timedelta`.",
    "dataclasses": "Use a plain dict.",
    "enum": "Use plain strings.",
    "functools.cmp_to_key": "Sort with a `key` that returns a tuple.",
    "heapq": "Use `sorted`, `min` or `max`.",
    "operator": "Write a lambda.",
    "pprint": "Use `print(json.dumps(value, indent=1))`.",
    "re": "Use `re.findall` or `re.sub`, and put flags in the pattern, as in `(?x)`.",
    "string": "Write the characters out.",
    "textwrap": "Slice the string.",
    "traceback": "Print the exception.",
    "urllib.parse": "Use `str.split` or `re`. A call encodes its own arguments.",
    "uuid": 'Use `f"{random.getrandbits(128):032x}"`.',
    "zoneinfo": "`datetime.now()` and `astimezone()` use the user's zone. "
    "For another zone, use `timezone(timedelta(hours=...))`.",
    "__dict__": "Use a plain dict.",
    "timetuple": "Use `strftime`, or attributes such as `year`.",
    "translate": "Use `str.replace` or `re.sub`.",
}
_OUTSIDE = (
    *("builtins.open", "builtins.input", "os.environ", "os.getenv", "os.listdir", "os.system"),
    *("aiohttp", "http", "httpx", "requests", "socket", "subprocess", "urllib.request"),
)
_JSON_WORDS = {"true": "True", "false": "False", "null": "None"}


def check(tree: ast.Module, names: Names, features: Features) -> list[tuple[int, str]]:
    """Return each problem once, with its first line and what to write instead."""
    checker = _Checker(tree, names, features)
    checker.visit(tree)
    return sorted((line, problem) for problem, line in checker.problems.items())


class _Checker(ast.NodeVisitor):
    def __init__(self, tree: ast.Module, names: Names, features: Features) -> None:
        self.problems: dict[str, int] = {}
        self._names = names
        self._features = features
        self._seen: set[str] = set()
        self._coroutines = {n.name for n in tree.body if isinstance(n, ast.AsyncFunctionDef)}

    def _refuse(self, node: ast.stmt | ast.expr, problem: str) -> None:
        self.problems.setdefault(problem, node.lineno)

    # Names

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> None:
        if node in self._names.optional_imports:
            return
        # An import whose name resolves is judged where it is used, and does no harm if it is not.
        for _, name, meaning in imports(node):
            if not self._names.resolve(ast.Name(name)):
                self._check_name(node, meaning.removesuffix(".*"))

    visit_ImportFrom = visit_Import

    def visit_Name(self, node: ast.Name) -> None:
        if full_name := self._names.resolve(node):
            self._check_name(node, full_name)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        full_name = self._names.resolve(node)
        if full_name and not is_unbound_method(full_name):
            self._check_name(node, full_name)
            return
        self.visit(node.value)
        name = node.attr
        is_known = name in self._seen | self._names.own_attributes | SUPPLIED_METHODS
        self._seen.add(name)
        if not is_known and self._features.lacks_attribute(name):
            instead = _INSTEAD.get(name, "Write it with operators, a loop or simpler methods.")
            self._refuse(node, f"`.{name}` is not available. {instead}")

    def _check_name(self, node: ast.stmt | ast.expr, full_name: str) -> None:
        if full_name in self._seen:
            return
        self._seen.add(full_name)
        parts = full_name.split(".")
        prefixes = [".".join(parts[:length]) for length in range(len(parts), 0, -1)]
        name = full_name.removeprefix("builtins.")
        if any(prefix in _OUTSIDE for prefix in prefixes):
            self._refuse(node, f"`{name}` is not available. {NO_OUTSIDE}")
        elif any(prefix in SUPPLIED for prefix in prefixes) or self._features.has_name(full_name):
            return
        elif parts[0] == "builtins" and not hasattr(builtins, parts[1]):
            self._refuse(node, f"`{parts[1]}` is not defined. {_how_to_define(parts[1])}")
        else:
            advice = (_INSTEAD[prefix] for prefix in prefixes if prefix in _INSTEAD)
            instead = next(advice, "Write it yourself, in plain Python.")
            self._refuse(node, f"`{name}` is not available. {instead}")

    # Monty does not evaluate annotations, so they may name anything.

    def visit_arg(self, node: ast.arg) -> None:
        pass

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.visit(node.value)

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        for part in (*node.decorator_list, node.args, *node.body):
            self.visit(part)

    visit_AsyncFunctionDef = visit_FunctionDef

    # Syntax

    def visit_Expr(self, node: ast.Expr) -> None:
        value = node.value.elt if isinstance(node.value, ast.ListComp) else node.value
        if isinstance(value, ast.Call):
            is_own = isinstance(value.func, ast.Name) and value.func.id in self._coroutines
            if is_own or self._names.resolve(value.func) in {*TOOL_CALLS, "asyncio.gather"}:
                self._refuse(node, f"Put `await` before `{ast.unparse(value.func)}(...)`.")
        self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> None:
        keywords = {keyword.arg for keyword in node.keywords if keyword.arg}
        is_tool_call = self._names.resolve(node.func) == "builtins.call"
        if is_tool_call and not keywords <= {"name", "arguments", "headers"}:
            self._refuse(node, 'Write `call("tool_name", {"argument": value})`.')
        self.generic_visit(node)

    def visit_Yield(self, node: ast.Yield | ast.YieldFrom) -> None:
        self._refuse(node, "`yield` is not available. Append to a list, and return it.")

    visit_YieldFrom = visit_Yield

    def visit_AsyncFor(self, node: ast.AsyncFor) -> None:
        self._refuse(node, "`async for` is not available. Write `for item in await function()`.")
        self.generic_visit(node)

    def visit_AsyncWith(self, node: ast.AsyncWith) -> None:
        self._refuse(node, f"`async with` is not available. {_GATHER}")
        self.generic_visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        for base in map(ast.unparse, node.bases):
            if base not in {*self._names.own_classes, "object"}:
                instead = "Use a dict or a plain class, and raise built-in exceptions."
                self._refuse(node, f"A class cannot inherit from `{base}`. {instead}")
        for member in node.body:
            if getattr(member, "decorator_list", None):
                self._refuse(member, "A method cannot have a decorator. Write a plain method.")
            else:
                self.visit(member)
        for decorator in node.decorator_list:
            self.visit(decorator)


def _how_to_define(name: str) -> str:
    if name in _JSON_WORDS:
        return f"Write `{_JSON_WORDS[name]}`."
    if name in MODULES:
        return f"Add `import {name}`."
    return f'Define or import it. If it is a tool, write `await call("{name}", arguments)`.'
