"""Signing thinking blocks, and checking them when they come back.

A signature is `<hash of the prefix>.<seal>`, where the seal covers that hash and the block's text.
It needs no memory, so a conversation can move from one stand-in to another.
"""

import hashlib

from .blocks import THINKING_TYPES
from .errors import Rejected

_SIGNATURE_FIELD = {"thinking": "signature", "redacted_thinking": "data"}


class Signer:
    def __init__(self):
        # A signature that a script chose is sent as it is, and stands for real ones.
        self._scripted = {}

    def sign(self, block, binding):
        field, signature = _SIGNATURE_FIELD[block["type"]], _signature(block, binding)
        if block.get(field):
            self._scripted.setdefault(block[field], []).append(signature)
        else:
            block[field] = signature

    def verify(self, body, model, turns, prompt):
        on_mismatch = body.get("thinking", {}).get("block_binding") or {}
        bound = model.checks_prefix and on_mismatch.get("prefix_mismatch_behavior") != "drop_block"
        for path, block, binding in prompt.thinking:
            given = block[_SIGNATURE_FIELD[block["type"]]]
            signatures = self._scripted.get(given, [given])
            if _signature(block, binding) in signatures:
                continue
            invalid = f"{path}: Invalid `signature` in `thinking` block"
            if any(each == _signature(block, each.partition(".")[0]) for each in signatures):
                if bound:
                    raise Rejected(f"{invalid}. The block is bound to a different conversation.")
            elif path in _latest_assistant_paths(turns):
                raise Rejected(
                    f"{path}: `thinking` or `redacted_thinking` blocks in the latest assistant "
                    "message cannot be modified. These blocks must remain as they were in the "
                    "original response."
                )
            else:
                raise Rejected(invalid)


def check_manual_thinking(body, turns):
    """With a thinking budget, the assistant turn under way must open with a thinking block."""
    if body.get("thinking", {}).get("type") != "enabled":
        return
    opening = None
    for turn in turns:
        if turn.role == "assistant":
            opening = opening or turn
        elif turn.role == "user" and turn.blocks[0]["type"] != "tool_result":
            opening = None
    if opening and opening.blocks and opening.blocks[0]["type"] not in THINKING_TYPES:
        raise Rejected(
            f"{opening.path}.content.0.type: Expected `thinking` or `redacted_thinking`. When "
            "`thinking` is enabled, a final `assistant` message must start with a thinking block."
        )


def _signature(block, binding):
    seal = hashlib.sha256(f"{binding}{block['type']}{block.get('thinking', '')}".encode())
    return f"{binding}.{seal.hexdigest()[:16]}"


def _latest_assistant_paths(turns):
    return next(turn.block_paths for turn in reversed(turns) if turn.role == "assistant")
