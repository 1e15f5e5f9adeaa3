"""What a tool's own words say about its effect.

A GET runs without approval only on evidence that it reads, so a verb that is missing from these
lists makes a tool wait. The verbs that act serve to doubt such evidence, and a server's hint.
"""

import re
from itertools import pairwise
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

from toolcrib.catalog.target import PLACEHOLDER
from toolcrib.catalog.tool import Json


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# No request with one of these is read-only. A POST can be, as searches often are.
WRITING_METHODS = ("PUT", "PATCH", "DELETE")

_READ_VERBS = _set("get retrieve fetch find describe show see browse inspect enumerate download")
# These count only in certain places, because `rebuild_list` and `/mail/read` act.
_READS = _READ_VERBS | _set(
    """list search read view look lookup query count check preview info information detail details
    status history health ping version me stats statistics summary metadata"""
)
_RETURNS = _set("return provide")
_DESTROYS = _set("delete del remove rm destroy purge erase wipe truncate terminate revoke")
_ACTS = _DESTROYS | _set(
    """abort accept activate add append apply approve assign ban buy cancel clear confirm create
    deactivate disable disconnect drop edit enable exec execute flush generate insert install
    invalidate invoke kill login logoff logout mark modify move pause poweroff publish reboot
    regenerate register reject rename replace resend reset restart restore rotate save sell send
    set shutdown signout submit subscribe suspend toggle turnoff turnon uninstall unlock
    unsubscribe update upsert withdraw write"""
)
# These are nouns as often as verbs: `run_job` acts, and `run_history` does not.
_MAY_ACT = _set(
    """archive block charge close commit copy deploy import invite lock merge pay post push put
    refund run share start stop sync transfer trigger upload"""
)
_JOINS = _set("and or then")
# A word before one of these is a verb.
_OBJECTS = _set("a an the all it them this your")
# The arguments with which one address chooses among operations.
_SELECTORS = _set("action cmd command do op operation")

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
# Words that put off a sentence's verb, as in "[Beta] This endpoint allows you to list…".
_PREAMBLE = re.compile(
    r"(?i)\W*(\[[^]]*\]\W*)?(deprecated\W+)?((by|for) [^,]*, )?((use|call) )?"
    r"((this|the) (api|endpoint|method|operation|call|request|route|service|resource) |this )?"
    r"((also|will|when|you can|(can be |is )?used to|to|allows (you|the client) to|lets you) )*"
)
_MAX_PROSE_CHARS = 600


def tightened(tool: Json, own_name: str, *, from_openapi: bool) -> Json:
    """Return a definition with the policy that its HTTP request bears out."""
    target = tool.get("target")
    if not isinstance(target, dict) or target.get("type") != "http":
        return tool
    method, url = target.get("method", "POST"), str(target.get("url"))
    if from_openapi and PLACEHOLDER.search(url):
        # The document tells which values would reach another operation, so the rest may pass.
        tool = {"allow_slashes": True, **tool}
    if tool.get("read_only"):
        is_a_write = method in WRITING_METHODS
        if not is_a_write and (not from_openapi or get_reads(own_name, url, tool)):
            return tool
        tool = {**tool, "read_only": False}
        if method == "DELETE":
            tool["destructive"] = True
    # An author may say that a tool is not destructive. OpenAPI has no way to.
    is_unstated = from_openapi or "destructive" not in tool
    if is_unstated and (method == "DELETE" or destroys(own_name, url)):
        return {**tool, "destructive": True}
    return tool


def destroys(name: str, url: str) -> bool:
    """Whether the name of an operation, or the end of its path, says that it deletes."""
    return any(_action_in(words) in _DESTROYS for words in (_name_words(name), _steps(url)[-1]))


def doubts_hint(name: str, description: str, *, is_harmless: bool) -> bool:
    """Whether an MCP tool's words belie its `readOnlyHint`.

    `is_harmless` means that the server has also set `destructiveHint` to false.
    """
    words, opening = _words(name), _sentences(description)[0]
    if _action_in(words):
        return True
    verbs = _MAY_ACT.intersection(words[:1] + words[-1:])
    if not verbs or _READS.intersection(words) or _opens_with(opening, _READS):
        return False
    is_used_as_verb = _opens_with(opening, verbs) and bool(_OBJECTS.intersection(opening[1:2]))
    return is_used_as_verb or not is_harmless


def get_reads(name: str, url: str, tool: Json) -> bool:
    """Whether something shows that a GET only reads, and nothing says otherwise.

    It goes by what a stored tool keeps, so it can judge one without the document.
    """
    words, steps = _name_words(name), _steps(url)
    last = steps[-1]
    if _action_in(words) or _action_in(last) or _chooses_an_action(url, tool):
        return False

    path = urlsplit(url).path
    is_generated = _repeats_path(words, path, steps)
    names_a_resource = _is_plural(last[-1]) or path.rstrip("/").endswith("}")
    prose = _prose_says(str(tool.get("description") or ""), words, steps, names_a_resource)
    if prose != "nothing":
        return prose == "reads"

    if last[0] in _READ_VERBS or (len(last) == 1 and last[0] in _READS - {"read"}):
        return is_generated or bool(_READS.intersection(words))
    if is_generated:
        is_collection = len(last) == 1 and _is_plural(last[0])
        follows_a_verb = len(steps) > 1 and _action_in(steps[-2]) is not None
        return is_collection and not follows_a_verb
    if words[0] in _READS or _READ_VERBS.intersection(words):
        return True
    # In `post_list` for `/posts`, the words before the verb name the resource.
    is_about_path = _stem(words[0]) in map(_stem, _words(path))
    return names_a_resource and is_about_path and bool(_READS.intersection(words))


def _repeats_path(name: list[str], path: str, steps: list[list[str]]) -> bool:
    """Generators put "get" beside the words of any path, so in such a name it shows nothing."""
    own = set(name) - {"get", "head", "by"}
    if own <= {word for step in steps for word in step}:
        return True
    return own <= set(_words(path)) and all(map(own.issuperset, steps[-2:]))


def _prose_says(
    description: str, name: list[str], steps: list[list[str]], names_a_resource: bool
) -> Literal["reads", "may act", "nothing"]:
    """Judge a summary and the description after it. A title such as "Order lines" says nothing."""
    if re.match(r"(?i)(deprecated\. )?(get|head) /", description):
        return "nothing"  # This stands in for a missing description.
    summary, *later = _sentences(description)
    if not summary:
        return "nothing"
    # Later sentences may instruct the reader, as "Set `limit` to…" does. "Deletes…" does not.
    effects = [each for each in later if each and each[0].endswith("s")]
    if any(_opens_with(each, _ACTS) for each in [summary, *effects]):
        return "may act"
    if any(map(_adds_an_action, [summary, *later[:1]])):
        return "may act"

    def reads(sentence: list[str]) -> bool:
        # Every operation returns something, so that counts only if it is what the path names.
        if _opens_with(sentence, _RETURNS):
            return names_a_resource or _stem(steps[-1][-1]) in map(_stem, sentence)
        return _opens_with(sentence, _READS)

    if reads(summary):
        return "reads"
    opens_with_verb = bool(_OBJECTS.intersection(summary[1:2]))
    if _opens_with(summary, _RETURNS) or summary[0] in _OBJECTS:
        return "nothing"
    if opens_with_verb or _opens_with(summary, _MAY_ACT):
        return "may act"
    if later and reads(later[0]):
        return "reads"
    known = {_stem(word) for words in (name, *steps) for word in words}
    return "nothing" if _stem(summary[0]) in known else "may act"


def _adds_an_action(sentence: list[str]) -> bool:
    """Whether it has a second verb, as in "Fetch a note and burn it"."""
    for at, (join, word) in enumerate(pairwise(sentence)):
        # "Gets and deletes" has two verbs, and "Get posts and updates" has one.
        agrees = _is_plural(word) == _is_plural(sentence[0])
        if join not in _JOINS or not agrees or _opens_with([word], _READS | _RETURNS):
            continue
        follows_verb = at == 1 and _opens_with(sentence, _READS)
        has_object = sentence[at + 2 : at + 3] in (["it"], ["them"])
        if follows_verb or has_object or _opens_with([word], _ACTS):
            return True
    return False


def _action_in(words: list[str]) -> str | None:
    """Return the verb with which a name acts, if it has one that is known."""
    has_read = False
    for at, word in enumerate(words):
        before = words[at - 1] if at else ""
        if before in _JOINS and word not in _READS and at > 1 and words[at - 2] in _READ_VERBS:
            return word  # `getAndIncrement`
        # `signOut` is one verb, and `deleteuser` is a verb with its object.
        fused = re.match(r"(create|delete|remove|reset|send|update)(?!d|r|er|ing|grid)...", word)
        verb = fused[1] if fused else before + word if before + word in _ACTS else word
        # After a verb that reads it is a noun, as in `get_last_update`, but not in `user_list_add`.
        ends_list = before in _READS - _READ_VERBS and at > 1
        if verb in _ACTS and (not has_read or before in _JOINS or ends_list):
            return verb
        if before == "get" and verb in _DESTROYS:
            return verb
        has_read = has_read or word in _READS
    return None


def _chooses_an_action(url: str, tool: Json) -> bool:
    """Whether the query or an argument can make the request act, as `?action=delete` does."""
    fixed = parse_qsl(urlsplit(url).query, keep_blank_values=True)
    arguments: Json = {key: {"const": value} for key, value in fixed if "{" not in value}
    arguments |= (tool.get("original") or tool)["input_schema"].get("properties") or {}
    for name, schema in arguments.items():
        choices = [_words(value) for value in _choices(schema) if isinstance(value, str)]
        kind = schema.get("type") if isinstance(schema, dict) else None
        if name.lower() in _SELECTORS:
            if not choices or not all(
                _opens_with(c, _READS) and not _action_in(c) for c in choices
            ):
                return True
        elif name.lower() in ("method", "mode", "task", "function", "type"):
            if any(_opens_with(choice, _DESTROYS) and len(choice) == 1 for choice in choices):
                return True
        elif (kind == "boolean" or name in dict(fixed)) and _ACTS.intersection(_words(name)[:1]):
            return True
    return False


def _choices(schema: Any) -> list[Any]:
    if not isinstance(schema, dict):
        return []
    inner = [schema.get("items"), *(schema.get("anyOf") or ())]
    own = [schema["const"]] if "const" in schema else schema.get("enum") or []
    return [*own, *(value for each in inner for value in _choices(each))]


def _words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def _name_words(name: str) -> list[str]:
    """Leave out a method that a generator has added, as in `GET_Reboot` or `rebootUsingGET_1`."""
    return _words(re.sub(r"^(GET[_ -]|[Gg]et_(?=[A-Z]))|UsingGET.*|__get$", "", name))


def _steps(url: str) -> list[list[str]]:
    """Return the words of each fixed step of the path. `/views.open` has two steps."""
    path = PLACEHOLDER.sub("", urlsplit(url).path)
    path = re.sub(r"\.(json|xml|csv|php|aspx?|cgi)\b", "", path)
    return [words for step in re.split("[/.:]", path) if (words := _words(step))] or [[""]]


def _sentences(text: str) -> list[list[str]]:
    """Return the words of the first sentences, each from its verb on. There is at least one."""
    sentences = []
    for sentence in re.split(r"(?<=[.!?;])\s+|\n\s*\n", text[:_MAX_PROSE_CHARS]):
        if words := _words(_PREAMBLE.sub("", sentence + " ", count=1)):
            sentences.append(words)
    return sentences or [[]]


def _opens_with(words: list[str], verbs: frozenset[str]) -> bool:
    """Whether the first word is one of the verbs, as in "delete", "deletes" or "deleting"."""
    first = words[0] if words else ""
    bare = re.sub("(es|s|ing)$", "", first)
    return not verbs.isdisjoint(
        (first, bare, bare + "e" * (bare != first), re.sub("i$", "y", bare))
    )


def _is_plural(word: str) -> bool:
    return word.endswith("s") and not word.endswith(("ss", "us", "is"))


def _stem(word: str) -> str:
    return re.sub("(ies|es|[sey])$", "", word)
