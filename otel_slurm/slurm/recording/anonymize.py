"""Makes a recording fit for a public bug report. It replays to the same numbers under other names."""

import re
from dataclasses import replace

from otel_slurm.slurm.commands.stderr import BROKEN, complaints
from otel_slurm.slurm.recording.command_replies import CommandAnonymizer
from otel_slurm.slurm.recording.file import Recording
from otel_slurm.slurm.recording.pseudonyms import Pseudonyms, masked
from otel_slurm.slurm.recording.rest_replies import RestAnonymizer

# The agent acts on these, and they name nobody.
_MESSAGES_KEPT = re.compile(
    r"accounting storage is disabled|not running a supported [a-z_]+ plugin|Invalid job format specification"
    r"|Unable to contact slurm controller|Access/permission denied|problem getting step_layout"
    r"|there was an error with the request|Invalid user id"
    r"|Malformed RPC of type RESPONSE_ASSOC_MGR_INFO|[Ee]rror"
)


def anonymized(recording: Recording) -> Recording:
    """Makes a copy of the recording that names nobody.

    Only what is known to name nobody is kept: anything else is replaced, masked or dropped.
    """
    names = Pseudonyms()
    anonymizer = RestAnonymizer(names) if recording.source == "rest" else CommandAnonymizer(names)
    replies = {}
    for name, reply in sorted(recording.replies.items()):
        request, body = anonymizer.rewrite(name, reply)
        said = "\n".join(complaints(reply.stderr)) if reply.status == 0 else reply.stderr
        kept = (*_MESSAGES_KEPT.findall(said), *BROKEN.findall(said))
        stderr = "\n".join(dict.fromkeys(kept)) or masked(reply.stderr)
        replies[name] = replace(reply, request=request, body=body.encode(), stderr=stderr)
    failures = {
        name: "it timed out" if "timeout" in e else "it failed" for name, e in recording.failures.items()
    }
    return replace(recording, uid=int(names.uid(str(recording.uid))), replies=replies, failures=failures)
