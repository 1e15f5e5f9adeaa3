"""What a person types, in any chat, who means a waiting run to go on.

Such a message approves nothing. But sent on as a new message it would cancel the run, so a chat
keeps it back and says how to answer.
"""

import re

# It begins with a word of assent, or has nothing but emoji and punctuation.
_ASSENT = re.compile(
    r"[\W_]*(y|yes|yeah|yep|yup|ok|okay|sure|approved?|confirm(ed)?|lgtm|proceed|continue|done"
    r"|go ahead|go for it|(please )?do it|(looks|sounds) good|ja|oui|s[ií]|sim)\b"
    r"|(:[\w+-]+:|[^\w:])*$",
    re.IGNORECASE,
)


def is_assent(text: str) -> bool:
    return _ASSENT.match(text) is not None
