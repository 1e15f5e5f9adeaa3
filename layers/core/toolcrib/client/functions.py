"""Python functions as tools. The Anthropic SDK derives their schemas and checks their input."""

import inspect
import logging
from collections.abc import Callable, Iterable
from typing import Any, Protocol, runtime_checkable

from pydantic_core import to_jsonable_python

from toolcrib.catalog.tool import Json
from toolcrib.client.threads import call_back
from toolcrib.operations.runs import CallerResult
from toolcrib.targets.result import ToolResult

_log = logging.getLogger(__name__)


@runtime_checkable
class Runnable(Protocol):
    """What `@beta_tool` and `@beta_async_tool` return."""

    @property
    def name(self) -> str: ...

    def to_dict(self) -> Any: ...

    def call(self, input: object) -> Any: ...


Function = Runnable | Callable[..., Any]


def runnable(function: Function) -> Runnable:
    if isinstance(function, Runnable):
        return function
    from anthropic import beta_async_tool, beta_tool

    if inspect.iscoroutinefunction(function):
        return beta_async_tool(function)
    return beta_tool(function)


def by_name(functions: Iterable[Function]) -> dict[str, Runnable]:
    return {each.name: each for each in map(runnable, functions)}


def definition_of(tool: Function | Json) -> Json:
    definition: Json = tool if isinstance(tool, dict) else runnable(tool).to_dict()
    return definition


def run_function(function: Runnable, input: Json) -> ToolResult:
    from anthropic.lib.tools import ToolError

    try:
        return _result(call_back(function.call, input))
    except ToolError as exc:
        return _result(exc.content, is_error=True)
    except Exception as exc:  # noqa: BLE001
        _log.warning("A tool's function raised.", exc_info=True, extra={"tool": function.name})
        return ToolResult.error(f"{type(exc).__name__}: {exc}")


def _result(value: Any, is_error: bool = False) -> ToolResult:
    # The function has had its effect, so a value that is not JSON must not read as a failure.
    if not isinstance(value, str):
        value = to_jsonable_python(value, fallback=str, bytes_mode="base64", inf_nan_mode="strings")
    return CallerResult(call_id="-", content=value, is_error=is_error).result()
