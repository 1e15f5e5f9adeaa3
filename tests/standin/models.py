"""What each model can do, and the request parameters that depend on it."""

from dataclasses import dataclass, replace

from .errors import Rejected


@dataclass(frozen=True)
class Model:
    window: int = 1_000_000
    max_output: int = 128_000
    cache_minimum: int = 512
    thinking_types: tuple = ("adaptive",)
    forced_tool: bool = False
    # Some models check the prefix only for newer accounts; the stand-in is such an account.
    checks_prefix: bool = True
    prefill: bool = False
    tool_search: bool = True
    # Strict tools, and their optional and union parameters, in one request. None is no cap.
    strict_caps: tuple = (20, 24, 16)
    standard_keywords_only: bool = False


_V5_6 = Model(strict_caps=(256, None, None))
_V5 = Model(thinking_types=("adaptive", "disabled"), forced_tool=True, checks_prefix=False)
_V4_6 = replace(_V5, thinking_types=("adaptive", "enabled", "disabled"))
_V4_5 = replace(
    _V5,
    window=200_000,
    max_output=64_000,
    cache_minimum=4096,
    thinking_types=("enabled", "disabled"),
    prefill=True,
)
_V4_1 = replace(_V4_5, max_output=32_000, cache_minimum=1024, tool_search=False)

MODELS = {
    "claude-sonnet-5-6": replace(_V5_6, standard_keywords_only=True),
    "claude-opus-5-6": _V5_6,
    "claude-fable-5-2": Model(),
    "claude-mythos-5-2": Model(),
    "claude-fable-5-1": Model(),
    "claude-opus-5-5": Model(),
    "claude-sonnet-5-5": Model(thinking_types=("adaptive", "between_tools")),
    "claude-haiku-5-5": replace(_V5, checks_prefix=True),
    "claude-opus-5": _V5,
    "claude-sonnet-5": replace(_V5, cache_minimum=1024),
    "claude-haiku-4-5": _V4_5,
    "claude-haiku-4-5-20251001": _V4_5,
    # The rest take their figures from the nearest model above.
    "claude-mythos-5-1": Model(),
    "claude-fable-5": replace(_V5, thinking_types=("adaptive",)),
    "claude-mythos-5": replace(_V5, thinking_types=("adaptive",)),
    "claude-opus-4-8": replace(_V5, cache_minimum=1024),
    "claude-opus-4-7": replace(_V5, cache_minimum=2048),
    "claude-opus-4-6": replace(_V4_6, cache_minimum=4096),
    "claude-sonnet-4-6": replace(_V4_6, cache_minimum=1024),
    "claude-opus-4-5": _V4_5,
    "claude-opus-4-5-20251101": _V4_5,
    "claude-sonnet-4-5": replace(_V4_5, cache_minimum=1024),
    "claude-opus-4-1": _V4_1,
    "claude-opus-4-1-20250805": _V4_1,
}
MIN_THINKING_BUDGET = 1024


def find_model(name):
    if name not in MODELS:
        raise Rejected(f"model: {name}", status=404)
    return MODELS[name]


def thinks(body, model):
    default = "disabled" if "disabled" in model.thinking_types else "adaptive"
    return body.get("thinking", {}).get("type", default) != "disabled"


def check_parameters(body, model):
    max_tokens = body.get("max_tokens", model.max_output)  # Token counts have none.
    if max_tokens < 0:
        raise Rejected("max_tokens: Input should be greater than or equal to 0")
    if max_tokens > model.max_output:
        raise Rejected(
            f"max_tokens: {max_tokens} > {model.max_output}, which is the maximum allowed "
            f"number of output tokens for {body['model']}"
        )

    kind = body.get("thinking", {}).get("type")
    if kind and kind not in model.thinking_types:
        if kind == "adaptive":
            raise Rejected("adaptive thinking is not supported on this model")
        raise Rejected(f'"thinking.type.{kind}" is not supported for this model.')
    if kind == "enabled":
        budget = body["thinking"]["budget_tokens"]
        if budget < MIN_THINKING_BUDGET:
            raise Rejected(
                "thinking.enabled.budget_tokens: "
                f"Input should be greater than or equal to {MIN_THINKING_BUDGET}"
            )
        if budget >= max_tokens:
            raise Rejected("`max_tokens` must be greater than `thinking.budget_tokens`.")

    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        if not model.forced_tool:
            raise Rejected('tool_choice: type "tool" and "any" are not supported for this model.')
        if kind == "enabled":
            raise Rejected("Thinking may not be enabled when tool_choice forces tool use.")
