"""Anonymizes slurmrestd's JSON. Text that the agent does not read is emptied."""

import json
from typing import Any

from otel_slurm.slurm.formats.runs import NO_NODES
from otel_slurm.slurm.recording.credentials import load_json
from otel_slurm.slurm.recording.pseudonyms import Pseudonyms, Rewrite, masked, verbatim
from otel_slurm.slurm.transport import Reply

# Keys whose text is Slurm's own.
_HARMLESS = """
    job_id job_state state state_flags array_task_string type mode ping pinged status release architecture
    message_type error PrivateData ScronParameters SelectType SelectTypeParameters select_type flags exclusive
    shared oversubscribe core current task
"""
_TRES = """
    tres tres_alloc_str tres_req_str tres_per_job tres_per_node tres_per_socket tres_per_task gres gres_used
    gres_detail memory_per_tres tres_used AccountingStorageTRES
"""
_CLUSTERS = "cluster ClusterName federation_origin federation_siblings_viable federation_siblings_active"
_NAMED = {"partitions": "pool", "reservations": "reservation", "qos": "qos"}
_IDS_DROPPED = ("group_id", "association_id", "id")


class RestAnonymizer:
    def __init__(self, names: Pseudonyms) -> None:
        self._names = names
        self._fields: dict[str, Rewrite] = {
            **dict.fromkeys(_HARMLESS.split(), verbatim),
            **dict.fromkeys(_TRES.split(), names.tres),
            **dict.fromkeys(_CLUSTERS.split(), names.each("cluster")),
            **dict.fromkeys(("partition", "partitions"), names.each("pool")),
            **dict.fromkeys(("account", "parent"), names.one("account")),
            **dict.fromkeys(("user", "user_name", "owner", "kill_request_user"), names.one("user")),
            **dict.fromkeys(("state_reason", "state_description"), names.reason),
            **dict.fromkeys(("qos", "assigned"), names.each("qos")),
            **dict.fromkeys(("node", "node_list", "Nodes", "failed_node", "required_nodes"), names.hosts),
            "nodes": lambda text: text if text == NO_NODES else names.hosts(text),
            "mcs_label": names.one("label"),
            "hostname": names.one("controller"),
            "features": names.features,
            "licenses": names.licenses,
            "LicenseName": names.one("license"),
            "resv_name": names.one("reservation"),
            "reason": lambda text: names.one("reason")(" ".join(text.split())),
        }

    def rewrite(self, name: str, reply: Reply) -> tuple[tuple[str, ...], str]:
        document = load_json(reply)
        body = (
            masked(reply.text)
            if document is None
            else json.dumps(self._value(name, "", document, {}), indent=1)
        )
        return (reply.request[0].partition("?")[0],), body

    def _value(self, reply: str, key: str, value: Any, record: dict[str, Any]) -> Any:
        if isinstance(value, dict):
            if key == "user_id":
                return {**value, "number": self._value(reply, key, value.get("number"), record)}
            # Older versions use the names of nodes as keys in there.
            kept = (k for k in value if k not in (*_IDS_DROPPED, "job_resources", "client"))
            return {k: self._value(reply, k, value[k], value) for k in kept}
        if isinstance(value, list):
            return [self._value(reply, key, item, record) for item in value]
        if key == "user_id" and isinstance(value, int):
            return int(self._names.uid(str(value)))
        if not isinstance(value, str):
            return value
        if key == "configured" and "total" in record:  # a partition's nodes
            return self._names.hosts(value)
        return (self._name_rewrite(reply, record) if key == "name" else self._fields.get(key, _emptied))(
            value
        )

    def _name_rewrite(self, reply: str, record: dict[str, Any]) -> Rewrite:
        kind = record.get("type")
        if isinstance(kind, str) and "count" in record:  # a TRES
            return self._names.one("license") if kind == "license" else verbatim
        if reply == "shares" and "parent" in record:
            return self._names.one("user" if "USER" in (kind or ()) else "account")
        if reply == "nodes":
            return self._names.hosts
        return self._names.one(_NAMED[reply]) if reply in _NAMED else _emptied


def _emptied(text: str) -> str:
    return ""
