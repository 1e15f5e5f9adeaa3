"""Rules for the order of messages, and for pairing calls with results."""

from dataclasses import dataclass, field

from .blocks import as_blocks, check_block, inner_blocks
from .errors import Rejected
from .media import check_media
from .tools import name_of, type_of

MAX_MESSAGES = 100_000


@dataclass
class Turn:
    """Consecutive messages of one role, which the API merges."""

    role: str
    path: str
    blocks: list = field(default_factory=list)
    block_paths: list = field(default_factory=list)

    def located(self):
        return zip(self.block_paths, self.blocks, strict=True)


def read_turns(messages):
    if not messages:
        raise Rejected("messages: at least one message is required")
    if len(messages) > MAX_MESSAGES:
        raise Rejected(f"messages: List should have at most {MAX_MESSAGES} items")
    turns = []
    for index, message in enumerate(messages):
        role, path = message["role"], f"messages.{index}"
        blocks = as_blocks(message.get("content"))
        final_assistant = role == "assistant" and index == len(messages) - 1
        if not (blocks or final_assistant or message.get("output_config")):
            raise Rejected(
                f"{path}: all messages must have non-empty content except for the optional "
                "final assistant message"
            )
        if not turns or turns[-1].role != role:
            turns.append(Turn(role, path))
        turns[-1].blocks += blocks
        turns[-1].block_paths += [f"{path}.content.{at}" for at in range(len(blocks))]
    return turns


def check_messages(body, turns):
    for index, block in enumerate(as_blocks(body.get("system"))):
        check_block(block, "system", f"system.{index}")
    parts = []
    for turn in turns:
        for path, block in turn.located():
            check_block(block, turn.role, path)
            parts += [(path, part) for part in (block, *inner_blocks(block))]
    check_media(parts)
    tools = body.get("tools", [])
    _check_system_turns(turns)
    _check_calls(turns, can_wait=any(type_of(tool) == "wait_20261101" for tool in tools))
    _check_server_calls(turns, declared={name_of(t) for t in tools if type_of(t) != "custom"})


def _check_system_turns(turns):
    roles = [None, *(turn.role for turn in turns), None]
    for before, turn, after in zip(roles, turns, roles[2:], strict=False):
        if turn.role == "system" and (before != "user" or after == "user"):
            raise Rejected(
                f"{turn.path}: a `system` message must follow a `user` turn, and must come last "
                "or before an `assistant` turn"
            )


def _check_calls(turns, can_wait):
    seen, running = set(), set()
    asked, asked_in = [], None
    for turn in turns:
        answered = _check_results(turn, asked, running, can_wait)
        _require_results([each for each in asked if each not in answered], asked_in)
        asked, asked_in = [], turn.path
        for path, block in turn.located():
            if block["type"] == "tool_use":
                if block["id"] in seen:
                    raise Rejected(f"{path}: `tool_use` ids must be unique")
                seen.add(block["id"])
                asked.append(block["id"])
    _require_results(asked, asked_in)


def _check_results(turn, asked, running, can_wait):
    """Return the ids that the turn answers ahead of its other content."""
    answered, leading = set(), True
    for path, block in turn.located():
        if block["type"] != "tool_result":
            leading = False
            continue
        call_id = block["tool_use_id"]
        if call_id not in asked and call_id not in running:
            raise Rejected(
                f"{path}: unexpected `tool_use_id` found in `tool_result` blocks: {call_id}. Each "
                "`tool_result` block must have a corresponding `tool_use` block in the previous "
                "message."
            )
        if call_id in answered and call_id not in running:
            raise Rejected(f"{path}: each tool_use must have a single result: {call_id}")
        if block.get("status") != "running":
            running.discard(call_id)
        elif can_wait:
            running.add(call_id)
        else:
            raise Rejected(f'{path}: `status: "running"` requires the `wait_20261101` tool')
        if leading:
            answered.add(call_id)
    return answered


def _require_results(missing, path):
    if missing:
        raise Rejected(
            f"{path}: `tool_use` ids were found without `tool_result` blocks immediately after: "
            f"{', '.join(missing)}. Each `tool_use` block must have a corresponding `tool_result` "
            "block in the next message."
        )


def _check_server_calls(turns, declared):
    """A server call without a result resumes on this request, unless the turn has been closed."""
    waiting = {}
    for turn in turns:
        for path, block in turn.located():
            if block["type"] == "server_tool_use":
                waiting[block["id"]] = path, block
            elif turn.role == "assistant":
                waiting.pop(block.get("tool_use_id"), None)
            elif turn.role == "user" and block["type"] != "tool_result" and waiting:
                raise _unfinished(*waiting.popitem()[1])
    for path, block in waiting.values():
        # The code execution tool makes calls named bash_code_execution and the like.
        if not any(block["name"].endswith(name) for name in declared):
            raise _unfinished(path, block)


def _unfinished(path, call):
    return Rejected(
        f"{path}: `{call['name']}` tool use with id `{call['id']}` was found without a "
        f"corresponding {call['name']}_tool_result block"
    )
