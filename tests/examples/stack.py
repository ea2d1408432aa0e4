"""Runs the shipped Collector configs on free loopback ports."""

import trustme

from tests.support.agent import ROOT
from tests.support.collector import Collector
from tests.support.daemons import free_port

EXAMPLES = ROOT / "examples"
COLLECTOR_CONFIGS = ROOT / "collector-config"


class ShippedCollector(Collector):
    """The files `names` of collector-config/, each laid over the last. The keywords are its variables."""

    def __init__(self, folder, *names, **env):
        self.http_address, self.grpc_address = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self.url = f"http://{self.http_address}"
        self._overlays = [f"--config={COLLECTOR_CONFIGS / name}" for name in names[1:]]
        listen = {"OTLP_HTTP_LISTEN": self.http_address, "OTLP_GRPC_LISTEN": self.grpc_address}
        queue = {"QUEUE_DIRECTORY": folder / "queue"}
        super().__init__(folder, COLLECTOR_CONFIGS / names[0], listen | queue | env)

    def start(self):
        self.command += [word for word in self._overlays if word not in self.command]
        super().start()


def write_url(prometheus):
    return f"{prometheus.url}/api/v1/write"


def certificates(folder):
    """The files of a new authority, and of its certificate and key for 127.0.0.1."""
    ca_file, cert_file, key_file = (folder / name for name in ("ca.pem", "cert.pem", "key.pem"))
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(ca_file)
    issued.cert_chain_pems[0].write_to_path(cert_file)
    issued.private_key_pem.write_to_path(key_file)
    return ca_file, cert_file, key_file
