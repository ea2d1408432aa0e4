"""Maps why a job waits, which may be any sentence, to a bounded word and a cause."""

import re
from functools import lru_cache

# Slurm prints these descriptions in place of the reason's word.
_DESCRIPTIONS = [
    (re.compile(pattern), word)
    for pattern, word in (
        (r"^Nodes required for job", "Resources"),
        (r"^(launch|user env).* requeued held", "JobLaunchFailure"),
        (r"requeued in (held|special exit) state", "JobHeldUser"),
        (r"^Reservation .* (was deleted|has ended)", "ReservationDeleted"),
        (r"^Reservation .* is invalid", "ReservationInvalid"),
        (r"^Job is at or exceeds QOS", "QOSResourceLimit"),
        (r"^Job is at or exceeds association", "AssociationResourceLimit"),
        (r"^Job's QOS not permitted", "QOSNotAllowed"),
        (r"^(Job's account not|uid \d+ not in group) permitted", "AccountNotAllowed"),
        (r"(?i)burst.buffer|stage-(in|out)", "BurstBufferOperation"),
    )
]
# One word, alone or before details such as ReqNodeNotAvail's nodes or a merged array's other reasons.
_WORD = re.compile(r"([A-Z][A-Za-z]{2,47})(?:$|[,:])")
_MERGED = re.compile(r",[A-Z][A-Za-z]{2,47}$")
_CAUSES = [
    (re.compile(pattern), cause)
    for pattern, cause in (
        (r"Resources|Priority|ReqNodeNotAvail|Licenses|NodeDown|FrontEndDown|Constraints", "capacity"),
        (r"BurstBufferResources|MpiPortsBusy|NvidiaImexChannels|MaxPoweredUpNodes|Power.*", "capacity"),
        (r"Dependency.*", "dependency"),
        (r"JobHeld.*|JobHold.*|JobLaunchFailure|ReservationDeleted", "held"),
        (r"BeginTime|Reservation|SchedDefer|Cleaning", "deferred"),
        (r"(Assoc|QOS)(Grp|Max|Min).*|Max.*|.+Limit|QOSUsageThreshold|AccountingPolicy", "limit"),
    )
]


@lru_cache(maxsize=512)
def classify_reason(text: str) -> tuple[str, str]:
    word = _word(text[:1000] or "None")
    return word, next((cause for pattern, cause in _CAUSES if pattern.fullmatch(word)), "other")


def is_merged(text: str) -> bool:
    """Whether squeue has added the reason of a task that it merged back into its array."""
    return bool(_MERGED.search(text))


def _word(text: str) -> str:
    if match := _WORD.match(text):
        return match[1]
    return next((word for pattern, word in _DESCRIPTIONS if pattern.search(text)), "Other")
