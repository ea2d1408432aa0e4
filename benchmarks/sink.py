"""A real Collector for the agent to push to, which keeps nothing."""

from pathlib import Path

from tests.support.collector import Collector
from tests.support.daemons import free_port


class Sink(Collector):
    def __init__(self, folder: Path) -> None:
        addresses = {protocol: f"127.0.0.1:{free_port()}" for protocol in ("http", "grpc")}
        self.http_url, self.grpc_url = (f"http://{address}" for address in addresses.values())
        protocols = {protocol: {"endpoint": address} for protocol, address in addresses.items()}
        config = {
            "receivers": {"otlp": {"protocols": protocols}},
            "exporters": {"debug": {}},
            "service": {
                "pipelines": {"metrics": {"receivers": ["otlp"], "exporters": ["debug"]}},
                "telemetry": {"logs": {"sampling": {"enabled": False}}},  # its log counts the points
            },
        }
        super().__init__(folder, config)
