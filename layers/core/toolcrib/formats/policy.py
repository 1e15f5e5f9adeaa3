"""Whether a tool's name says that it acts, whatever its HTTP method or its server's hint claims.

A wrong yes costs an approval, which an admin can waive. A wrong no lets a write run unseen.
"""

import re
from itertools import pairwise

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READS = _words(
    """get list search find read fetch retrieve describe show view lookup query count browse
    inspect preview estimate validate check info status history details is has can"""
)
_ACTS = _words(
    """abort accept acknowledge activate add append apply approve assign attach ban buy cancel
    clear close confirm create deactivate decline del delete deregister destroy detach disable
    disconnect dismiss drop edit enable erase evict exec execute expire flush insert install
    invalidate invoke kick kill logoff logout mark modify move mute overwrite pause pay
    placeorder poweroff poweron provision prune publish purge reboot regenerate register reject
    remove rename reopen replace resend reset restart restore revert revoke rm rollback rotate
    save sell send set shutdown signin signout signup submit subscribe suspend switchoff
    switchon terminate toggle truncate turnoff turnon unarchive unassign unban unblock undelete
    unfollow uninstall unlink unlock unpin unpublish unregister unset unshare unstar unsubscribe
    update upsert wipe withdraw write"""
)
# Also common as nouns: `run_job` and `job_run` act, and `job_run_status` does not.
_MAY_ACT = _words(
    """archive block charge click commit complete connect copy deploy follow grant import invite
    join launch leave lock login merge patch post push put refund retry run share start stop
    sync transfer trigger upgrade upload void"""
)
# Verbs only at the start of a name that has no word for reading.
_LEADS = _words("do make perform")
# A verb and its object in one word, such as `sendsms`, but not `senders` or `deleteditems`.
_FUSED = re.compile(
    r"(cancel|create|delete|destroy|remove|reset|revoke|send|update)(?!d(?!ata)|ed|er|ing|able|l[ae])"
    r"[a-z]{3,}"
)
# Verbs only as the method of a dotted name, such as `views.open`.
_METHODS = _words("access end exchange open refresh request token")
# A method that reports an outcome, such as `workflows.stepFailed`.
_OUTCOMES = _words("completed failed")


def is_action(word: str) -> bool:
    return re.sub("[-_]", "", word).lower() in _ACTS


def name_acts(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    if not words:
        return False
    reads = [place for place, word in enumerate(words) if word in _READS]
    if not reads and (words[0] in _LEADS or any(map(_FUSED.fullmatch, words))):
        return True
    # `signOut` is one verb.
    for place, pair in enumerate(map("".join, pairwise(words))):
        if pair in _ACTS:
            words[place] = pair
    for place, word in enumerate(words):
        joined = place > 0 and words[place - 1] in ("and", "or", "then")
        last = place == len(words) - 1
        if word in _ACTS:
            # The first verb rules, unless it is a noun, as in `contact_list_delete`.
            is_read = bool(reads) and reads[0] < place
            if joined or not is_read or (place == reads[-1] + 1 and reads[0] > 0 and last):
                return True
        elif word in _MAY_ACT and (joined or not reads or (place == 0 and "." not in name)):
            return True
    if "." not in name:
        return False
    return name.rpartition(".")[2].lower() in _METHODS or (not reads and words[-1] in _OUTCOMES)
