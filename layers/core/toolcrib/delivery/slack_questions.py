"""How the Slack bot asks for approval: which calls share a message, and what that message shows.

A message offers to approve only calls that it shows whole.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator

from pydantic import BaseModel

from toolcrib.catalog.tool import Json
from toolcrib.delivery.slack_blocks import button, label, section
from toolcrib.delivery.slack_text import escape
from toolcrib.ports import ABSENT, Store
from toolcrib.settings import SLACK_MEMBER_ID
from toolcrib.tables import SpreadTable
from toolcrib.text import visible

# Slack refuses a message whose blocks come to much more, and nobody checks more by eye.
MAX_ARGUMENT_BYTES = 8000
# For one wait. Slack takes about one message a second in a channel, and allows short bursts.
MAX_MESSAGES = 10
# What a call adds besides its name and arguments: its number, and its option in the menu. This
# also keeps a message under the 100 options that a menu can have.
_BYTES_PER_CALL = 80

ACTIONS = ("approve", "decline", "allow", "approve_chosen", "decline_chosen")
# The id of the menu in which a person chooses some of the calls, and of its block.
MENU = "chosen"

# A question's calls that still wait, by their numbers in it. A call keeps its number.
Numbered = dict[int, Json]


class Question(BaseModel):
    """The calls of one message. They never change, so a press covers no call that came later."""

    call_ids: list[str]
    shown: bool = True

    @property
    def key(self) -> str:
        """What its buttons carry. For a single call it is the call's id, as in 0.1.0's buttons."""
        first, *others = self.call_ids
        return f"{first}+{len(others)}" if others else first

    def waiting(self, run: Json) -> Numbered:
        pending = {call["call_id"]: call for call in _approvals(run)}
        return {n: pending[id] for n, id in enumerate(self.call_ids, 1) if id in pending}


class Questions:
    """Each run's questions. They are stored because a button cannot carry so many ids."""

    def __init__(self, store: Store) -> None:
        self._table = SpreadTable(store, "slack/questions", list[Question])

    def ask(self, run: Json) -> list[Question]:
        """Put the run's new calls into questions, and return all those that are still open."""
        row = self._table.row(run["id"])
        questions = row.value if row else []
        asked = {id for question in questions for id in question.call_ids}
        if new := [call for call in _approvals(run) if call["call_id"] not in asked]:
            questions += questions_for(new)
            # Kept a day longer than the calls, in case two clocks differ.
            expires_at = max(call["expires_at"] for call in run["pending"]) + 86_400
            self._table.save(run["id"], questions, row.version if row else ABSENT, expires_at)
        return [question for question in questions if question.waiting(run)]

    def find(self, run_id: str, key: str) -> Question:
        stored = (question for question in self._table.get(run_id) or [] if question.key == key)
        return next(stored, Question(call_ids=[key]))


def questions_for(calls: list[Json]) -> list[Question]:
    """Share the calls out among messages. Those that find no room come last, and are not shown."""
    fitting = [call for call in calls if len(_alone(call).encode()) <= MAX_ARGUMENT_BYTES]
    # Destructive calls are asked about apart, because fewer people may approve them.
    batches = [
        *_batches(call for call in fitting if not call["destructive"]),
        *_batches(call for call in fitting if call["destructive"]),
    ]
    questions = [Question(call_ids=ids) for ids in batches[:MAX_MESSAGES]]
    shown = {id for question in questions for id in question.call_ids}
    if left := [call["call_id"] for call in calls if call["call_id"] not in shown]:
        questions.append(Question(call_ids=left, shown=False))
    return questions


def may_decide(run: Json, call: Json, user: str, approve: bool, approvers: Collection[str]) -> bool:
    """Whoever asked may decide too, but only an approver may approve a destructive call."""
    needs_approver = approve and call["destructive"]
    if user in _approvers_of(call, approvers):
        return True
    return not needs_approver and (user == run["user"] or user in approvers)


def _approvers_of(call: Json, approvers: Collection[str]) -> Collection[str]:
    """An agent's approvers take the place of the deployment's. Some may be keys, not people."""
    if call.get("approvers") is None:
        return approvers
    return [name for name in call["approvers"] if re.fullmatch(SLACK_MEMBER_ID, name)]


def approval_request(
    run: Json, question: Question, approvers: Collection[str], news: str = ""
) -> Json:
    """There is a button to approve only if the calls are shown, and someone may press it."""
    calls = question.waiting(run)
    destructive = any(call["destructive"] for call in calls.values())
    # A run's destructive calls all have the same approvers, and share no message with others.
    first = next(iter(calls.values()), {})
    approvers = _approvers_of(first, approvers)
    it_is, it = ("It is", "it") if len(calls) == 1 else ("They are", "them")
    anyone = "An admin" if first.get("approvers") is None else "An approver's key"
    elsewhere = f"{anyone} can approve {it} in the console or the CLI: run `{run['id']}`."
    if not question.shown:
        who = f"{it_is} too long to show here. {elsewhere}"
    elif not destructive:
        who = f"<@{run['user']}> can approve {it}."
    elif approvers:
        who = f"{it_is} destructive, so {' or '.join(f'<@{a}>' for a in approvers)} must approve."
    else:
        who = f"{it_is} destructive, and no approver is listed. {elsewhere}"
    text = f"{news} {_title(calls)} {'needs' if len(calls) == 1 else 'need'} approval. {who}"

    value = f"{run['id']}/{question.key}"
    can_approve = question.shown and (bool(approvers) or not destructive)
    message = _message(text.strip(), calls if question.shown else {})
    if can_approve and len(calls) > 1:
        message["blocks"].append(_menu(calls))
    message["blocks"].append(_buttons(calls, value, can_approve))
    return message


def outcome_text(calls: Numbered, user: str, action: str) -> str:
    verdict = "declined" if action.startswith("decline") else "approved"
    text = f"{_title(calls)} {'was' if len(calls) == 1 else 'were'} {verdict} by <@{user}>."
    return f"{text} The tool is allowed for the rest of this run." if action == "allow" else text


def approval_outcome(question: Question, calls: Numbered, text: str) -> Json:
    return _message(text, calls if question.shown else {})


def _approvals(run: Json) -> list[Json]:
    return [call for call in run["pending"] if call["kind"] == "approval"]


def _batches(calls: Iterable[Json]) -> Iterator[list[str]]:
    ids: list[str] = []
    size_bytes = 0
    for call in calls:
        # As JSON, which is how the line travels to Slack.
        needed = len(json.dumps(_line(call))) + _BYTES_PER_CALL
        if ids and size_bytes + needed > MAX_ARGUMENT_BYTES:
            yield ids
            ids, size_bytes = [], 0
        ids.append(call["call_id"])
        size_bytes += needed
    if ids:
        yield ids


def _tools(calls: Numbered) -> list[str]:
    return sorted({call["tool"] for call in calls.values()})


def _title(calls: Numbered) -> str:
    tools = _tools(calls)
    to = f"`{escape(tools[0])}`" if len(tools) == 1 else f"{len(tools):,} tools"
    return f"The call to {to}" if len(calls) == 1 else f"{len(calls):,} calls to {to}"


def _message(text: str, calls: Numbered) -> Json:
    blocks = [section(text)]
    if calls:
        lines = [f"{number}. {_line(call)}" for number, call in calls.items()]
        shown = "\n".join(lines) if len(calls) > 1 else _alone(*calls.values())
        # Rich text is not read as markup, so no argument can end the block or change its look.
        code = {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": shown}]}
        blocks.append({"type": "rich_text", "elements": [code]})
    return {"text": text, "blocks": blocks}


def _menu(calls: Numbered) -> Json:
    menu = {
        "type": "multi_static_select",
        "action_id": MENU,
        "placeholder": label("Choose some by number"),
        "options": [{"text": label(str(number)), "value": str(number)} for number in calls],
    }
    text = label("To decide only some of them:")
    return {"type": "section", "block_id": MENU, "text": text, "accessory": menu}


def _buttons(calls: Numbered, value: str, can_approve: bool) -> Json:
    every = f" all {len(calls):,}" if len(calls) > 1 else ""
    buttons = [button("decline", f"Decline{every}", value)]
    if can_approve:
        style = "danger" if any(call["destructive"] for call in calls.values()) else "primary"
        buttons.insert(0, button("approve", f"Approve{every}", value) | {"style": style})
        if len(calls) > 1:
            buttons.append(button("approve_chosen", "Approve chosen", value))
            buttons.append(button("decline_chosen", "Decline chosen", value))
        if len(_tools(calls)) == 1:
            buttons.append(button("allow", f"Approve{every} and allow for this run", value))
    return {"type": "actions", "elements": buttons}


def _line(call: Json) -> str:
    return f"{call['tool']} {_shown(call['input'], indent=None)}"


def _alone(call: Json) -> str:
    return _shown(call["input"], indent=2)


def _shown(arguments: Json, indent: int | None) -> str:
    """Return JSON of the same value, with escapes for what Slack might read or the eye miss."""
    text = json.dumps(arguments, indent=indent, ensure_ascii=False)
    text = re.sub(r"<(?=[!@#])|&(?=#?\w{1,6};)", lambda found: f"\\u{ord(found[0]):04x}", text)
    return visible(text)
