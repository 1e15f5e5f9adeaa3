"""The client for asyncio. Each method is the blocking one, run in a thread."""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Self, TypeVar, overload

from pydantic import BaseModel

from toolcrib.client.client import Client
from toolcrib.client.threads import P, R, in_thread
from toolcrib.runs.models import Run

if TYPE_CHECKING:
    import anthropic

    from toolcrib.client.loop import Loop

M = TypeVar("M", bound=BaseModel)


class AsyncLoop:
    """A `Loop` whose results are awaited."""

    def __init__(self, loop: "Loop") -> None:
        self._loop = loop
        self.system = loop.system
        self.save = loop.save

    @property
    def tools(self) -> list[Any]:
        return self._loop.tools

    async def results(self, messages: Sequence[Any], given: Iterable[Any] = ()) -> list[Any]:
        return await in_thread(self._loop.results, messages, given)

    def tool_runner(self, claude: "anthropic.AsyncAnthropic", **params: Any) -> Any:
        return self._loop.tool_runner(claude, **params)  # type: ignore[arg-type]


def _awaited(
    method: Callable[Concatenate[Client, P], Any], then: Callable[[Any], R]
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, R]]:
    @wraps(method)
    async def awaited(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return then(await in_thread(method, self._client, *args, **kwargs))

    return awaited


def _twin(
    method: Callable[Concatenate[Client, P], R],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, R]]:
    return _awaited(method, lambda result: result)


class AsyncClient:
    """`Client`, with every method awaited. Callbacks and functions may be coroutines."""

    def __init__(
        self, url: str | None = None, api_key: str | None = None, *, home: Path | str | None = None
    ) -> None:
        self._client = Client(url, api_key, home=home)

    search = _twin(Client.search)
    call = _twin(Client.call)
    confirm_sign_in = _twin(Client.confirm_sign_in)
    sign_in_link = _twin(Client.sign_in_link)
    store_token = _twin(Client.store_token)
    disconnect = _twin(Client.disconnect)
    loop = _awaited(Client.loop, AsyncLoop)
    start = _twin(Client.start)
    wait = _twin(Client.wait)
    run = _twin(Client.run)
    events = _twin(Client.events)
    file = _twin(Client.file)
    approve = _twin(Client.approve)
    give_result = _twin(Client.give_result)
    cancel = _twin(Client.cancel)
    add = _twin(Client.add)
    import_file = _twin(Client.import_file)
    apply = _twin(Client.apply)
    tools = _twin(Client.tools)
    get = _twin(Client.get)
    delete = _twin(Client.delete)
    audit = _twin(Client.audit)
    usage = _twin(Client.usage)
    close = _twin(Client.close)

    @overload
    async def ask(
        self,
        /,
        message: str,
        thread_id: str | None = None,
        *,
        output_schema: type[M],
        **fields: Any,
    ) -> M: ...

    @overload
    async def ask(self, /, message: str, thread_id: str | None = None, **fields: Any) -> Run: ...

    async def ask(self, /, message: str, thread_id: str | None = None, **fields: Any) -> BaseModel:
        answer: BaseModel = await in_thread(lambda: self._client.ask(message, thread_id, **fields))
        return answer

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
