"""The status page in Chromium. Each test leaves its screenshots in its folder; see pytest's --basetemp."""

import itertools

from tests.support.agent import RECORDINGS, RunningAgent
from tests.support.browser import NARROW, WIDE
from tests.support.node_agent import RunningNodeAgent
from tests.support.receiver import Receiver
from tests.support.stand_in import StandIn
from tests.support.status_page import (
    FAST,
    LONG,
    MARKUP,
    give_hostile_names,
    node_with_gpus,
    status_page,
    stop_controller,
)

ANY_CARD_SCROLLS = "[...document.querySelectorAll('section')].some(s => s.scrollWidth > s.clientWidth)"
# The least contrast of any text against the card or page behind it, as WCAG defines it.
LEAST_CONTRAST = r"""
(() => {
  const light = colour => colour.match(/[\d.]+/g).slice(0, 3).map(c => c / 255)
    .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = element => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour == "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : colour;
  };
  const texts = [...document.body.querySelectorAll("*")].filter(element => element.innerText);
  const pairs = texts.map(element => [light(getComputedStyle(element).color), light(behind(element))]);
  return Math.min(...pairs.map(pair => Math.max(...pair) / Math.min(...pair)));
})()
"""


def look_at(chromium, url, folder):
    """Loads the page wide and narrow, light and dark. Gives the last, which is the wide and light one."""
    backgrounds = set()
    for width, dark in itertools.product((NARROW, WIDE), (True, False)):
        page = chromium.load(url, width, dark)
        chromium.screenshot(folder / f"{width}-{'dark' if dark else 'light'}.png")
        assert (page.overflow, page.requests, page.complaints) == (0, [url], [])
        assert chromium.evaluate("document.querySelectorAll('script, img, iframe').length") == 0
        assert not chromium.evaluate(ANY_CARD_SCROLLS)
        assert chromium.evaluate(LEAST_CONTRAST) >= 4.5
        backgrounds.add(chromium.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2
    return page


def test_the_demo(chromium, tmp_path):
    with RunningAgent(tmp_path, "--demo") as agent:
        status_page(agent)
        page = look_at(chromium, f"{agent.url}/", tmp_path)
    assert page.title == "demo · otel-slurm"
    assert "chem\tbatch\tJobHeldUser\t1,000\t2,000\t0" in page.text
    widths = chromium.evaluate("[...document.querySelector('.bar').children].map(part => part.offsetWidth)")
    for width, cpus in zip(widths, (47, 153, 64), strict=True):
        assert abs(width / sum(widths) - cpus / 264) < 0.01


def test_a_node(chromium, tmp_path):
    tree, env = node_with_gpus(tmp_path)
    with RunningNodeAgent(tmp_path, "--config", tree.config_file, env=env) as agent:
        status_page(agent)
        agent.reload()  # for a second reading, which has the busy CPUs
        status_page(agent, "0.0 of 1 busy")
        page = look_at(chromium, f"{agent.url}/", tmp_path)
    assert page.title == "n1 · otel-slurm"
    assert "90%, 0% busy" in page.text


def test_a_failed_controller_and_a_failing_destination(chromium, tmp_path):
    slurm = StandIn(tmp_path)
    with (
        Receiver(usual=(401, {}, b"unknown token")) as receiver,
        RunningAgent(tmp_path, "--otlp-endpoint", receiver.url, env=slurm.env) as agent,
    ):
        status_page(agent, "HTTP 401")
        stop_controller(slurm)
        agent.reload()  # for a reading at once
        status_page(agent, "9 of 10 sources failed")
        page = look_at(chromium, f"{agent.url}/", tmp_path)
    assert "Remedy: start slurmctld" in page.text
    assert "Jobs pending\n?" in page.text


def test_it_refreshes_itself(chromium, tmp_path):
    slurm = StandIn(tmp_path)
    with RunningAgent(tmp_path, config=FAST, env=slurm.env) as agent:
        status_page(agent)
        assert "Jobs running\n7" in chromium.load(f"{agent.url}/").text
        slurm.set_jobs([])
        agent.wait_until(lambda: "No job is running" in chromium.next_load().text, "a refresh")
        chromium.load("about:blank")  # or the next refresh would fall into another test


def test_several_clusters(chromium, tmp_path):
    slurm = StandIn(tmp_path)
    stop_controller(slurm)
    config = f"""
        [[clusters]]
        name = "north"
        replay = "{RECORDINGS}/26.05-commands.zip"
        [[clusters]]
        name = "south & east"
        replay = "{RECORDINGS}/24.11-v0.0.42.zip"
        [[clusters]]
        name = "west"
    """
    with (
        Receiver() as receiver,
        RunningAgent(tmp_path, "--otlp-endpoint", receiver.url, config=config, env=slurm.env) as agent,
    ):
        agent.wait_until(lambda: "No reading" not in status_page(agent, "Accepts them").text, "every reading")
        page = look_at(chromium, f"{agent.url}/", tmp_path)
        assert page.text.index("west") < page.text.index("north")  # what has failed comes first
        link = chromium.evaluate("[...document.links].find(link => link.text == 'south & east').href")
        assert chromium.load(link).title == "south & east · otel-slurm"
        assert chromium.load(chromium.evaluate("document.links[0].href")).title == "Clusters · otel-slurm"


def test_hostile_names(chromium, tmp_path):
    slurm = StandIn(tmp_path)
    give_hostile_names(slurm)
    with RunningAgent(tmp_path, "--cluster", "</title><i>x", env=slurm.env) as agent:
        status_page(agent)
        page = look_at(chromium, f"{agent.url}/", tmp_path)
    assert page.title == "</title><i>x · otel-slurm"
    for text in (MARKUP, LONG, r"\x1b[2J\u202etxt", "<b>pool</b>", "<u>a100", "<iframe src=//127.0.0.1:1>"):
        assert text in page.text
    assert not {"\x1b", "\u202e"} & set(page.dom)
