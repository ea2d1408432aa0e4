"""Removes the parts of raw replies in which a credential can stand. The agent reads none of them."""

import json
from dataclasses import replace
from typing import Any

from otel_slurm.slurm.commands.cluster import CONFIG_KEYS
from otel_slurm.slurm.recording.file import Recording
from otel_slurm.slurm.recording.pseudonyms import masked
from otel_slurm.slurm.rest.replies import without_non_finite
from otel_slurm.slurm.transport import Reply
from otel_slurm.support.text import redact

# People put passwords on command lines and in comments.
_TYPED_TEXT = (
    "submit_line",
    "command",
    "script",
    "environment",
    "comment",
    "admin_comment",
    "system_comment",
    "extra",
)


def without_credentials(recording: Recording) -> Recording:
    return replace(
        recording,
        replies={
            name: _cleaned(name, reply, recording.source == "rest")
            for name, reply in recording.replies.items()
        },
        failures={name: redact(error) for name, error in recording.failures.items()},
    )


def load_json(reply: Reply) -> Any:
    """Decodes JSON. None if it is not JSON, or is nested too deeply to be slurmrestd's."""
    try:
        document = json.loads(without_non_finite(reply.text), strict=False)
    except (ValueError, RecursionError):
        return None
    return document if _is_within(document, depth=64) else None


def _is_within(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_is_within(item, depth - 1) for item in items)


def _cleaned(name: str, reply: Reply, rest: bool) -> Reply:
    text = reply.body.decode(errors="surrogateescape")
    if rest and (document := load_json(reply)) is not None:
        text = json.dumps(_pruned(document), indent=1)
    elif rest and reply.status == 200:  # damaged data, so its parts cannot be told apart
        text = masked(text)
    elif name in ("config", "database_config") and not rest:  # plugins print their database passwords here
        text = "".join(line for line in text.splitlines(True) if line.partition(" ")[0] in CONFIG_KEYS)
    return replace(reply, body=redact(text).encode(errors="surrogateescape"), stderr=redact(reply.stderr))


def _pruned(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        wanted = (k for k in value if (k in CONFIG_KEYS if key == "slurm_conf" else k not in _TYPED_TEXT))
        return {k: _pruned(value[k], k) for k in wanted}
    return [_pruned(item) for item in value] if isinstance(value, list) else value
