"""Which tools Claude gets, and when."""

import hashlib
import secrets
from collections.abc import Sequence

from toolcrib.access.caller import Caller
from toolcrib.catalog.arguments import checked_arguments
from toolcrib.catalog.catalog import Catalog
from toolcrib.catalog.lean import lean
from toolcrib.catalog.tool import READ_RESULT_TOOL, SEARCH_TOOL, Json, Tool
from toolcrib.claude import prompt
from toolcrib.claude.prompt import ToolSearch
from toolcrib.errors import Invalid
from toolcrib.runs import entries as e
from toolcrib.runs.briefing import Briefing
from toolcrib.runs.conversation import PREFETCH_ID, Call, Conversation, estimate_tokens, text_of
from toolcrib.runs.thread import Progress
from toolcrib.scripts.script import RUN_SCRIPT
from toolcrib.search.search import Found, Search

# Up to this many tools, loading them all costs less than a model call for a search.
DIRECT_LOAD_TOOLS = 20
# What one search may add to the context: about 15,000 tokens.
MAX_SEARCH_TOOLS = 100
MAX_SEARCH_BYTES = 60_000
# Anthropic's limit for its own search.
MAX_DEFERRED_TOOLS = 10_000


class Discovery:
    def __init__(self, catalog: Catalog, search: Search, briefing: Briefing) -> None:
        self._catalog = catalog
        self._search = search
        self._briefing = briefing

    def segment(self, run: Progress, instructions: str | None, recap: str | None) -> e.Segment:
        caller, tool_search = run.caller, run.request.tool_search
        sources, tools = self.opening(
            caller, tool_search, run.settings.segment_tokens, run.agent.hot if run.agent else None
        )
        # A tool of the catalog's that has this name keeps it.
        scripts = (not run.agent or run.agent.scripts) and not self._catalog.current(
            [RUN_SCRIPT.name]
        )
        if scripts:
            tools.insert(1, RUN_SCRIPT.definition())
        return e.Segment(
            run=run.id,
            model=run.settings.model,
            tool_search=tool_search,
            instructions=instructions,
            system=prompt.system_prompt(
                tool_search, sources, run.settings.instructions, instructions
            ),
            tools=tools,
            scripts=scripts,
            chosen_by=_chosen_by(run),
            recap=recap,
            mid_run=run.began,
        )

    def opening(
        self,
        caller: Caller,
        tool_search: ToolSearch,
        segment_tokens: int,
        hot: list[str] | None = None,
    ) -> tuple[str, list[Json]]:
        """Return what a conversation begins with: a text on the sources, and its `tools`.

        `hot` takes the place of the catalog's hot tools.
        """
        overview = self._search.overview(caller)
        small = overview.count <= DIRECT_LOAD_TOOLS and tool_search == "toolcrib"
        hot = overview.hot if hot is None else list(filter(caller.may_use, hot))
        names = list(dict.fromkeys([*hot, *(overview.first if small else ())]))
        tools = {name: tool for name, tool in self._catalog.current(names).items() if tool.callable}
        # A third of a segment at most. The rest can still be found.
        loaded = prompt.fitting((tools[name] for name in names if name in tools), segment_tokens)
        sources = self._briefing.list_sources(overview.groups)
        introductions = self._briefing.introduce(tools[each["name"]] for each in loaded)
        return f"{sources}\n{introductions}".strip(), prompt.own_tools(tool_search, loaded)

    def has_other_tools(self, run: Progress, conversation: Conversation) -> bool:
        """Whether other globs or another agent call for other tools than Claude was sent."""
        sent = conversation.segment
        if sent is None:
            return False
        is_chosen_alike = sent.chosen_by == _chosen_by(run)
        # Even then, a run in between may have found tools that this one may not use.
        in_doubt = list(conversation.tools)[len(sent.tools) if is_chosen_alike else 0 :]
        hidden = [name for name in in_doubt if not run.caller.may_use(name)]
        if hidden and self._catalog.current(hidden):
            return True
        if is_chosen_alike:
            return False
        if sent.chosen_by is None and not run.agent:
            return False  # An earlier release worded it otherwise, which is no reason to end it.
        fresh = self.segment(run, sent.instructions, None)
        return (fresh.system, fresh.tools) != (sent.system, sent.tools)

    def is_outdated(self, conversation: Conversation) -> bool:
        """Whether Claude sees a schema that has changed since."""
        return any(
            tool.callable and not _describes(conversation.tools[name]["input_schema"], tool)
            for name, tool in self._catalog.current(conversation.loaded).items()
            if "input_schema" in conversation.tools.get(name, ())
        )

    def prefetch(self, run: Progress, conversation: Conversation) -> list[e.Entry]:
        """Return a search as if Claude had made it, if the message clearly asks for new tools."""
        caller, request = run.caller, run.request
        if not run.settings.prefetch or request.tool_search != "toolcrib":
            return []
        overview = self._search.overview(caller)
        if overview.count <= DIRECT_LOAD_TOOLS and conversation.loaded.issuperset(overview.first):
            return []
        message = text_of(request.message)
        tools = self._search.prefetch(caller, message) if message else []
        if not tools or tools[0].name in conversation.loaded:
            return []
        call_id = PREFETCH_ID + secrets.token_hex(8)
        query = {"query": message[:500]}
        use = {"type": "tool_use", "id": call_id, "name": SEARCH_TOOL, "input": query}
        call = Call(call_id, SEARCH_TOOL, query, run.id)
        result = self._load(call, tools, conversation, run.settings.segment_tokens)
        return [e.Replied(run=run.id, content=[use]), result]

    def search(
        self, caller: Caller, call: Call, conversation: Conversation, segment_tokens: int
    ) -> e.Result:
        """Answer a call of the search tool. Raises Invalid for a bad query."""
        arguments = checked_arguments(prompt.SEARCH, call.input)
        query, limit = arguments["query"], int(arguments.get("limit", 5))
        if query.strip() == READ_RESULT_TOOL:
            return self._load(call, [prompt.READ_RESULT], conversation, segment_tokens)
        mode = arguments.get("mode", "hybrid")
        found = self._search.find_for_model(caller, query, mode, min(limit, MAX_SEARCH_TOOLS))
        if not found.tools:
            note = found.note or "No tool matches. Try other words."
            return e.Result(run=call.run, call_id=call.id, content=note, found=[])
        tools = [tool for tool, _ in found.tools]
        cut = found.more and limit > MAX_SEARCH_TOOLS
        result = self._load(call, tools, conversation, segment_tokens, cut)
        remarks = filter(None, [result.remark, _about_the_rest(found, conversation)])
        return result.model_copy(update={"remark": "\n".join(remarks) or None})

    def offer(self, run: Progress, conversation: Conversation) -> e.Offered:
        """Return the definitions that Anthropic's search does not have yet."""
        definitions = [
            tool.definition()
            for tool in self._catalog.scan()
            if tool.callable
            and run.caller.may_use(tool.name)
            and tool.name not in conversation.tools
        ]
        return e.Offered(run=run.id, definitions=definitions)

    def check_offer(self, caller: Caller) -> None:
        if (count := self._search.overview(caller).count) > MAX_DEFERRED_TOOLS:
            raise Invalid(
                f"Anthropic's tool search takes at most {MAX_DEFERRED_TOOLS:,} tools, and this "
                f"caller has {count:,}. Use toolcrib's search, or a key with fewer tools."
            )

    def learn(self, run: Progress) -> None:
        for search in run.searches:
            if not search.by_pattern:
                for name in set(search.used) - {READ_RESULT_TOOL}:
                    self._search.learn(run.caller, search.query, name)

    def _load(
        self,
        call: Call,
        hits: Sequence[Tool],
        conversation: Conversation,
        segment_tokens: int,
        cut: bool = False,
    ) -> e.Result:
        """Return a search's result, which loads those of its hits that are new and that fit."""
        new = [tool for tool in hits if tool.name not in conversation.loaded]
        # Loading one of these would end the segment, and so unload it again.
        most_tokens = segment_tokens * 3 // 4
        huge = [tool.name for tool in new if estimate_tokens([tool.definition()]) > most_tokens]
        new = [tool for tool in new if tool.name not in huge]
        kept = prompt.fitting(new, min(MAX_SEARCH_BYTES, segment_tokens))
        dropped = {tool.name for tool in new[len(kept) :]}
        found = [tool.name for tool in hits if tool.name not in dropped and tool.name not in huge]
        # References may not share a result with text, so the remarks go beside the result.
        content: str | list[Json] = [
            {"type": "tool_reference", "tool_name": definition["name"]} for definition in kept
        ]
        remarks = [f"The tool {name} is too large to load, and cannot be used." for name in huge]
        if cut or dropped:
            remarks.append(
                f"A search's list was cut to its best {len(found)} tools. Narrow it to see others."
            )
        if introductions := self._briefing.introduce(new[: len(kept)], conversation.loaded):
            remarks.append(introductions)
        known = f"The matching tools are already loaded: {', '.join(found)}."
        return e.Result(
            run=call.run,
            call_id=call.id,
            content=content or (known if found else "No usable tool matches."),
            found=found,
            definitions=[tool for tool in kept if tool["name"] not in conversation.tools],
            remark=" ".join(remarks) or None,
        )


def _chosen_by(run: Progress) -> str:
    hot, scripts = (run.agent.hot, run.agent.scripts) if run.agent else (None, True)
    return hashlib.sha256(repr((run.caller.globs, hot, scripts)).encode()).hexdigest()[:16]


def _describes(sent_schema: Json, tool: Tool) -> bool:
    # Release 0.1.0 sent the whole schema, which is as good as the lean one.
    return sent_schema == tool.input_schema or sent_schema == lean(tool.input_schema)


def _about_the_rest(found: Found, conversation: Conversation) -> str:
    """Tell Claude of the runners-up that it does not have yet, and of names that match no tool."""
    lines = [f"No tool is named {', '.join(found.unknown)}."] if found.unknown else []
    others = [
        f"{name}: {title}" if title else name
        for name, title in found.runners_up.items()
        if name not in conversation.loaded
    ]
    if others:
        lines += [prompt.RUNNERS_UP, *others]
    return "\n".join(lines)
