"""Twenty scrapers, while slurmctld and the Collector are frozen, killed and restarted."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.agent import RunningAgent, get
from tests.support.collector import FileCollector
from tests.support.page import Page
from tests.support.slurm import Node, Site, Slurm

SITE = Site([Node("n1")], ["batch Nodes=n1 Default=YES"], accounting=False, settings={"MessageTimeout": 3})


def assert_true_page(page):
    page.series()  # none twice
    assert page.total("slurm_agent_series_count") == len(page.samples) - 1  # whole
    up = page.by("slurm_agent_source_up", "source")
    jobs = [page.total(name, state="pending") for name in ("slurm_cluster_job_count", "slurm_job_count")]
    assert jobs == ([100, 100] if up["jobs"] else [None, None])
    assert page.total("slurm_cluster_resource_amount", resource_type="cpu") == (32 if up["nodes"] else None)


def assert_no_counter_falls(pages):
    last = {}
    for page in pages:
        counters = {key: value for key, value in page.series().items() if key[0].endswith("_total")}
        assert not [key for key, value in counters.items() if value < last.get(key, 0)]
        last |= counters
    assert last


def test_no_crash_torn_page_false_zero_or_falling_counter(needs_slurm, needs_collector, tmp_path):
    done = threading.Event()

    def scrape_until_done(url):
        texts = []
        while not done.wait(0.2):
            response = get(url)
            assert response.status_code == 200
            texts += [response.text] * (texts[-1:] != [response.text])
        return texts

    def jobs_up(value):
        agent.page(
            lambda page: page.total("slurm_agent_source_up", source="jobs") == value, f"jobs up {value}", 120
        )

    with Slurm(SITE) as slurm, FileCollector(tmp_path) as collector, ThreadPoolExecutor(20) as pool:
        slurm.submit("--hold --array=1-100")
        flags = ("--interval", 1, "--timeout", 2, "--otlp-endpoint", collector.http_url)
        with RunningAgent(tmp_path, *flags, env=slurm.env) as agent:
            jobs_up(1)
            scrapers = [pool.submit(scrape_until_done, f"{agent.url}/metrics") for _ in range(20)]
            servers = (slurm.daemons["slurmctld"], collector)
            try:
                for number, up in ((signal.SIGSTOP, 0), (signal.SIGCONT, 1)):
                    for server in servers:
                        server.signal(number)
                    jobs_up(up)
                slurm.restart_controller()  # which also saves the jobs before it is killed
                jobs_up(1)
                for server in servers:
                    server.kill()
                jobs_up(0)
                agent.page(lambda page: page.total("slurm_controller_up") != 1, "the ping to fail")
                slurm.start_controller()
                collector.start()
                jobs_up(1)
                agent.page(lambda page: page.total("slurm_agent_export_backlog") == 0, "the queue to empty")
            finally:
                done.set()
                seen = [scraper.result() for scraper in scrapers]
            assert agent.terminate() == 0
            assert "Traceback" not in agent.log
        pushed = {
            value
            for labels, value, _ in collector.points("slurm.cluster.job.count")
            if labels["state"] == "pending"
        }
    assert pushed == {100}
    pages = {text: Page.parse(text) for texts in seen for text in texts}
    for page in pages.values():
        assert_true_page(page)
    for texts in seen:
        assert_no_counter_falls(pages[text] for text in texts)
