"""The OpenTelemetry Collector of collector-config/manifest.yaml."""

import hashlib
import json
import os
from pathlib import Path

import yaml

from tests.support.agent import ROOT
from tests.support.daemons import SYSTEM_PATH, Daemon, free_port


def binary():
    """Where collector-config/build.sh puts it."""
    checksum = hashlib.sha256((ROOT / "collector-config/manifest.yaml").read_bytes()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / f"otel-slurm/collector-{checksum}/build/otelcol-slurm"


def why_unavailable():
    return (
        None
        if binary().exists()
        else "the Collector is not built; run collector-config/build.sh, which needs Go"
    )


class Collector(Daemon):
    """Runs `config`, a file or a dictionary, and returns once it is ready."""

    def __init__(self, folder, config, env=None):
        name = folder / f"collector-{free_port()}"
        if isinstance(config, dict):
            name.with_suffix(".yaml").write_text(yaml.safe_dump(config))
            config = name.with_suffix(".yaml")
        command = [binary(), "--config", config, "--set", "service.telemetry.metrics.level=none"]
        variables = {"PATH": SYSTEM_PATH, **{key: str(value) for key, value in (env or {}).items()}}
        super().__init__(command, name.with_suffix(".log"), variables)

    def start(self):
        ready = "Everything is ready"
        before = self.log.count(ready) if self.log_file.exists() else 0
        super().start()
        self.wait_until(lambda: self.log.count(ready) > before, "the Collector")


class FileCollector(Collector):
    """Receives OTLP by HTTP and gRPC, and keeps every request. The keywords add to its settings."""

    def __init__(self, folder, http=None, grpc=None, extensions=None, signals=("metrics", "logs")):
        self.http_port, self.grpc_port = free_port(), free_port()
        self.http_url, self.grpc_url = (
            f"http://127.0.0.1:{port}" for port in (self.http_port, self.grpc_port)
        )
        self._file = folder / f"received-{self.http_port}.jsonl"
        protocols = {
            "http": {"endpoint": f"127.0.0.1:{self.http_port}", **(http or {})},
            "grpc": {"endpoint": f"127.0.0.1:{self.grpc_port}", **(grpc or {})},
        }
        config = {
            "extensions": extensions or {},
            "receivers": {"otlp": {"protocols": protocols}},
            "exporters": {"file": {"path": str(self._file), "append": True, "flush_interval": "50ms"}},
            "service": {
                "extensions": list(extensions or {}),
                "pipelines": {signal: {"receivers": ["otlp"], "exporters": ["file"]} for signal in signals},
            },
        }
        super().__init__(folder, config)

    def start(self):
        if self._file.exists():  # a Collector that was killed may have left half a line
            os.truncate(self._file, self._file.read_bytes().rfind(b"\n") + 1)
        super().start()

    def requests(self, kind="resourceMetrics"):
        lines = self._file.read_text().split("\n")[:-1] if self._file.exists() else []
        return [resource for line in lines for resource in json.loads(line).get(kind, ())]

    def events(self, name=None):
        """Each log record's attributes, with its `time`, `severity` and `body`, in the order of arrival."""
        return [
            {
                **attributes(record),
                **{key: int(value["intValue"]) for key, value in _values(record) if "intValue" in value},
                "time": int(record["timeUnixNano"]) // 10**9,
                "severity": record["severityText"],
                "body": record["body"]["stringValue"],
            }
            for resource in self.requests("resourceLogs")
            for scope in resource["scopeLogs"]
            for record in scope["logRecords"]
            if name in (None, record["eventName"])
        ]

    def points(self, name):
        """(attributes, value, nanoseconds) of one metric, in the order of arrival, without markers."""
        return [
            (
                attributes(point),
                float(point.get("asInt", point.get("asDouble", 0))),
                int(point["timeUnixNano"]),
            )
            for resource in self.requests()
            for scope in resource["scopeMetrics"]
            for metric in scope["metrics"]
            if metric["name"] == name
            for point in (metric.get("gauge") or metric["sum"])["dataPoints"]
            if not point.get("flags")
        ]


def attributes(holder):
    return {item["key"]: next(iter(item["value"].values()), "") for item in holder.get("attributes", [])}


def _values(holder):
    return [(item["key"], item["value"]) for item in holder["attributes"]]
