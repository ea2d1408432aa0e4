"""Runs the commands of the README and of docs/start.md, as the pages show them."""

import re

import pytest
import yaml

from tests.docs.host import Host
from tests.docs.markdown import blocks, blocks_in, commands_of, text_of
from tests.support.agent import cli, get
from tests.support.daemons import is_listening
from tests.support.page import Page
from tests.support.receiver import Receiver


def without_dates(text):
    """A replay moves its times to now, which also rounds an age up or down."""
    return re.sub(r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?|\d+ s ago", "DATE", text)


def answer_of(daemon, address, path):
    url = f"http://{address}{path}"
    daemon.wait_until(lambda: is_listening(int(address.partition(":")[2])), address, 180)
    daemon.wait_until(lambda: get(url).status_code != 503, url)
    answer = get(url)
    answer.raise_for_status()
    return answer


def pending_jobs(slurm):
    return len(slurm.run("squeue --all --array --noheader --states=pending").splitlines())


@pytest.mark.parametrize("block", blocks_in("console", "README.md"), ids=["job", "report"])
def test_the_readme_shows_what_the_program_prints(block):
    variables, arguments = re.match(r"\$ (.*)\.venv/bin/otel-slurm (.*)", block).groups()
    done = cli(*arguments.split(), env=dict(word.split("=") for word in variables.split()))
    assert done.returncode == 0, done.stderr
    shown = without_dates(block).splitlines()[1:]
    printed = "".join(f"{line.rstrip()}\n" for line in without_dates(done.stdout).splitlines())
    pattern = "".join(r"(.*\n)+" if line == "..." else re.escape(line) + r"\n" for line in shown)
    assert re.fullmatch(pattern, printed), printed


def test_the_readmes_commands(lab, tmp_path):
    (demo, test), (check, run) = map(commands_of, blocks_in("sh", "README.md"))
    with Host(tmp_path, lab.env) as host:
        agent = host.start(demo)
        assert Page.parse(answer_of(agent, host.agent, "/metrics").content).total(
            "slurm_cluster_job_count", cluster="demo", state="pending"
        )
        assert f"http://{host.agent}/ " in agent.log.splitlines()[-1]
        assert "<title>" in answer_of(agent, host.agent, "/").text
        agent.kill()

        assert re.findall(r'pytest -m "?([a-z ]*live)', host.run(test)) == ["not live", "live"]

        assert host.run(check).endswith("Nothing failed\n")
        page = Page.parse(answer_of(host.start(run), host.agent, "/metrics").content)
        assert page.total("slurm_cluster_job_count", state="pending") == pending_jobs(lab)


def test_from_install_to_a_first_graph(lab, needs_prometheus, tmp_path):
    def query(expression):
        answer = answer_of(prometheus, host.prometheus, f"/api/v1/query?query={expression}")
        return [float(row["value"][1]) for row in answer.json()["data"]["result"]]

    with (
        Receiver() as receiver,
        Host(tmp_path, lab.env, {"http://collector.example.org:4318": receiver.url}) as host,
    ):
        output, sums = [], []
        for language, block in blocks("docs/start.md"):
            if language == "sh" and block.startswith("prometheus "):
                prometheus = host.start(host.moved(*commands_of(block)))
            elif language == "sh":
                output += map(host.run, commands_of(block))
            elif language == "toml":
                with (tmp_path / "etc/otel-slurm/config.toml").open("a") as config:
                    config.write(host.moved(block))
            elif language == "promql":
                sums.append(sum(prometheus.wait_until(lambda block=block: query(block), "a scrape", 90)))
            else:  # the example that Prometheus is started with must have the job that the page shows
                example = yaml.safe_load(text_of("examples/prometheus/prometheus.yaml"))
                assert yaml.safe_load(block) == {"scrape_configs": example["scrape_configs"]}

        assert sum(text.endswith("Nothing failed\n") for text in output) == 2
        assert any(f"{pending_jobs(lab):,} pending" in text for text in output)
        cpus = sum(map(int, re.findall(r"CPUTot=(\d+)", lab.run("scontrol --all show node"))))
        assert sums == [cpus, pending_jobs(lab)]
        prometheus.wait_until(lambda: receiver.requests, "a push")
        assert answer_of(prometheus, host.prometheus, "/graph")
