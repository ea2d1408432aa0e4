"""Makes a recording fit for a public bug report. It replays to the same numbers under other names."""

from dataclasses import replace

from otel_slurm.slurm.privacy.command_replies import CommandAnonymizer
from otel_slurm.slurm.privacy.pseudonyms import Pseudonyms, masked
from otel_slurm.slurm.privacy.rest_replies import RestAnonymizer
from otel_slurm.slurm.recording import Recording

# The agent acts on these, and they name nobody.
_MESSAGES_KEPT = ("Slurm accounting storage is disabled", "Invalid job format specification", "error")


def anonymized(recording: Recording) -> Recording:
    """Only what is known to name nobody is kept: anything else is replaced, masked or dropped."""
    names = Pseudonyms()
    anonymizer = RestAnonymizer(names) if recording.source == "rest" else CommandAnonymizer(names)
    replies = {}
    for name, reply in sorted(recording.replies.items()):
        request, body = anonymizer.rewrite(name, reply)
        stderr = "\n".join(message for message in _MESSAGES_KEPT if message in reply.stderr) or masked(
            reply.stderr
        )
        replies[name] = replace(reply, request=request, body=body.encode(), stderr=stderr)
    failures = {
        name: "it timed out" if "timeout" in e else "it failed" for name, e in recording.failures.items()
    }
    return replace(recording, uid=int(names.uid(str(recording.uid))), replies=replies, failures=failures)
