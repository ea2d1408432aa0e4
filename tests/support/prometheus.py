"""A real Prometheus, which scrapes each second and accepts remote writes."""

import time

import requests
import yaml

from tests.support.agent import get
from tests.support.daemons import Daemon, free_port, missing_programs
from tests.support.page import Page


def why_unavailable():
    missing = missing_programs("prometheus", "promtool")
    return f"not installed: {', '.join(missing)}; Debian's package is prometheus" if missing else None


def scrape_job(name, port, **more):
    return {"job_name": name, "static_configs": [{"targets": [f"127.0.0.1:{port}"]}], **more}


class Prometheus(Daemon):
    def __init__(self, folder, scrape_jobs=(), rule_files=()):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._moment = None
        name = folder / f"prometheus-{self.port}"
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "scrape_configs": list(scrape_jobs),
            "rule_files": list(map(str, rule_files)),
        }
        name.with_suffix(".yaml").write_text(yaml.safe_dump(config))
        command = [
            "prometheus",
            f"--config.file={name}.yaml",
            f"--storage.tsdb.path={name}",
            f"--web.listen-address=127.0.0.1:{self.port}",
            "--web.enable-remote-write-receiver",
        ]
        super().__init__(command, name.with_suffix(".log"))

    def start(self):
        super().start()
        self.wait_until(self._is_ready, "Prometheus")

    def hold_still(self):
        """Returns a moment at which each target's last scrape had worked, and answers for it from now on.

        A scrape that takes over a second fails, and all of its series are then gone until the next one.
        """

        def sound_moment():
            moment = time.time()
            # A scrape is dated when it begins, so only a later one shows that none is still on its way.
            self.wait_until(lambda: self.query(f"min(timestamp(up)) > {moment}"), "the next scrapes")
            return self.query("min(up) == 1", time=moment) and moment

        self._moment = self.wait_until(sound_moment, "every scrape to work")
        return self._moment

    def query(self, expression, time=None):
        parameters = {"query": expression, "time": time or self._moment}
        answer = get(f"{self.url}/api/v1/query", params=parameters).json()
        assert answer["status"] == "success", f"{expression}: {answer}"
        return answer["data"]["result"]

    def page(self, selector):
        found = self.query(selector)
        return Page((row["metric"].pop("__name__"), row["metric"], float(row["value"][1])) for row in found)

    def _is_ready(self):
        try:
            return get(f"{self.url}/-/ready").ok
        except requests.ConnectionError:
            return False
