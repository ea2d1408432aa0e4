"""Reads the page at / without a browser, and sets up the clusters and nodes that its tests look at."""

import re
from html.parser import HTMLParser

import requests

from tests.support.agent import get
from tests.support.gpus import Gpu, StandInDriver, uuid
from tests.support.node_tree import CapturedTree
from tests.support.stand_in import DEMO_RECORDING, demo_jobs

FAST = "interval = 1\nslow_interval = 1\n"
DOWN = "echo 'error: Unable to contact slurm controller (connect failure)' >&2; exit 1"
MARKUP = "<script>document.title='run'</script><img/src=x>\"'&lt;{{7*7}}"
CONTROLS = "\x1b[2J\u202etxt"
LONG = "w" * 120


class ParsedPage(HTMLParser):
    """Has the `text`, the `rows` of tables and the `bars`. A row or a headline figure is a list of cells."""

    def __init__(self, html):
        super().__init__()
        self.html, self.text, self.rows, self.bars, self.links, self.tags = html, "", [], [], [], set()
        self._cell = None
        self.feed(re.sub(r"(?s)<style>.*?</style>", "", html))
        self.text = " ".join(self.text.split())

    def row(self, *first_cells):
        """The other cells of the first row that begins with these."""
        count = len(first_cells)
        return next(row[count:] for row in self.rows if tuple(row[:count]) == first_cells)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        if tag in ("tr", "dt"):
            self.rows.append([])
        if tag in ("td", "dt", "dd"):
            self._cell = ""
        if attributes.get("class") == "bar":
            self.bars.append(attributes["title"])
        if tag == "a" and "href" in attributes:
            self.links.append(attributes["href"])

    def handle_endtag(self, tag):
        if tag in ("td", "dt", "dd"):
            self.rows[-1].append(" ".join(self._cell.split()))
            self._cell = None

    def handle_data(self, data):
        self.text += f" {data}"
        if self._cell is not None:
            self._cell += data


def status_page(agent, words="Sources", query="", **options):
    """The first page whose text has these words. By default, that is the first with a reading."""

    def load():
        try:
            response = get(f"{agent.url}/{query}", **options)
        except requests.ConnectionError:
            return None
        assert response.status_code == 200, f"{response.text}\n{agent.log}"
        page = ParsedPage(response.text)
        return page if words in page.text else None

    return agent.wait_until(load, f"a page that says {words!r}")


def stop_controller(slurm):
    for source in (
        "jobs",
        "nodes",
        "diag",
        "config",
        "partitions",
        "reservations",
        "licenses",
        "shares",
        "limits",
    ):
        slurm.behave(source, DOWN)
    slurm.behave("ping", "echo 'Slurmctld(primary) at head is DOWN'; exit 1")


def give_hostile_names(slurm):
    accounts = {"chem": MARKUP, "ml": CONTROLS, "physics": LONG}
    pool = "<b>pool</b>"
    slurm.set_jobs(
        [
            job | {"Account": accounts[job["Account"]], "Partition": job["Partition"].replace("debug", pool)}
            for job in demo_jobs()
        ]
    )
    for source in ("nodes", "partitions"):
        text = DEMO_RECORDING.replies[source].text
        slurm.answer(
            source, text.replace("debug", pool).replace("no power", MARKUP).replace("a100", "<u>a100")
        )
    slurm.behave("licenses", "echo '<iframe src=//127.0.0.1:1>' >&2; exit 1")


def node_with_gpus(folder):
    """A captured node with ten jobs, and the environment in which its first GPU is 90% busy."""
    tree = CapturedTree(folder, "26.05-v2")
    tree.write_slurm_conf("Name=gpu Type=a100 File=/dev/nvidia[0-3]")
    driver = StandInDriver(tree.folder)
    driver.report(*(Gpu(uuid(minor), minor, percent=90 * (minor == 0)) for minor in range(4)))
    return tree, driver.env
