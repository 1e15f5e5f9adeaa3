"""What the names in a script stand for, as far as that is certain before it runs."""

import ast
from collections.abc import Iterator

# A script may use these without importing them.
GIVEN_MODULES = ("asyncio", "json")


class Names:
    """Scopes are ignored. A name that the script binds anywhere in two ways is not resolved."""

    def __init__(self, tree: ast.Module) -> None:
        # Every attribute that the script's own classes and named tuples may have.
        self.own_attributes: set[str] = set()
        self.own_classes: set[str] = set()
        # The imports that the script is ready to do without.
        self.optional_imports: set[ast.stmt] = set()
        self._assigned: set[str] = set()
        self._imported: dict[str, set[str]] = {}
        for node in ast.walk(tree):
            self._note(node)

    def resolve(self, node: ast.AST) -> str | None:
        """Return the full name of an import or a built-in, such as `datetime.date.today`."""
        if isinstance(node, ast.Attribute):
            owner = self.resolve(node.value)
            return owner and f"{owner}.{node.attr}"
        if not isinstance(node, ast.Name) or node.id in self._assigned or node.id == "*":
            return None
        if node.id in self._imported:
            meanings = self._imported[node.id]
            return next(iter(meanings)) if len(meanings) == 1 else None
        if node.id in GIVEN_MODULES:
            return node.id
        # After `from module import *`, any name may be the module's.
        return None if "*" in self._imported else f"builtins.{node.id}"

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.Import() | ast.ImportFrom():
                for _, name, meaning in imports(node):
                    self._imported.setdefault(name, set()).add(meaning)
            case ast.Try() if any(map(_catches_import_error, node.handlers)):
                for statement in node.body:
                    if isinstance(statement, ast.Import | ast.ImportFrom):
                        self.optional_imports.add(statement)
                        self._assigned.update(name for _, name, _ in imports(statement))
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                self._assigned.add(name)
            case ast.Attribute(attr=name, ctx=ast.Store()):
                self.own_attributes.add(name)
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                self._assigned.add(name)
            case ast.ClassDef(name=name):
                self._assigned.add(name)
                self.own_classes.add(name)
                self.own_attributes.update(_members(node))
            case (
                ast.ExceptHandler(name=str(name))
                | ast.MatchAs(name=str(name))
                | ast.MatchStar(name=str(name))
                | ast.MatchMapping(rest=str(name))
            ):
                self._assigned.add(name)
            case ast.Call(func=ast.Name(id="namedtuple") | ast.Attribute(attr="namedtuple")):
                for part in ast.walk(node):
                    if isinstance(part, ast.Constant) and isinstance(part.value, str):
                        self.own_attributes.update(part.value.replace(",", " ").split())


def imports(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[ast.alias, str, str]]:
    """Yield each part of an import, the name that it binds, and what that name stands for."""
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            yield alias, alias.asname or alias.name, f"{node.module}.{alias.name}"
        elif alias.asname:
            yield alias, alias.asname, alias.name
        else:
            package = alias.name.partition(".")[0]
            yield alias, package, package


def _catches_import_error(handler: ast.ExceptHandler) -> bool:
    caught = ast.unparse(handler.type) if handler.type else ""
    return "ImportError" in caught or "ModuleNotFoundError" in caught


def _members(definition: ast.ClassDef) -> Iterator[str]:
    for node in ast.walk(definition):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
