"""A site's own attributes, and the tree of accounts."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import otel_slurm
from otel_slurm import Cluster, Config, ConfigError, load_config
from otel_slurm.cli.options import DEMO
from otel_slurm.families.catalogue import choose_families
from otel_slurm.model.accounts import Share
from otel_slurm.runtime.bridge import open_bridge
from otel_slurm.runtime.opening import open_cluster
from tests.support.agent import ROOT, RunningAgent, cli, once
from tests.support.readings import Families, collect, job, node
from tests.support.receiver import Receiver

TWO_CLUSTERS = f"""
[attributes]
site = "north"
data.center = 7
[[clusters]]
name = "a"
replay = "{DEMO.replay}"
[[clusters]]
name = "b"
replay = "{DEMO.replay}"
attributes = {{site = "süd \\"2\\"", tier = "test"}}
"""
EXPECTED = {("a", "north", "7", None), ("b", 'süd "2"', "7", "test")}
TREE = {"root": "none", "science": "root", "physics": "science", "lasers": "physics", "arts": "root"}


def ours(attributes, center="data.center"):
    return tuple(attributes.get(name) for name in ("cluster", "site", center, "tier"))


def shares(parents):
    unknown = dict.fromkeys(("user", "partition", "share", "usage", "level", "factor"))
    return [Share(account=account, parent=parent, **unknown) for account, parent in parents.items()]


def test_every_series_has_its_clusters_attributes_by_pull_and_by_push(tmp_path):
    with (
        Receiver() as receiver,
        RunningAgent(tmp_path, "--otlp-endpoint", receiver.url, config=TWO_CLUSTERS) as agent,
    ):
        page = agent.page(lambda page: len(page.by("slurm_job_count", "cluster")) == 2)
        agent.wait_until(lambda: len(receiver.requests) >= 2, "both clusters' exports")
    served = [labels for name, labels, _ in page.samples if name != "target_info"]
    assert {ours(labels, "data_center") for labels in served} == EXPECTED
    pushed = [
        {pair.key: pair.value.string_value for pair in point.attributes}
        for request in receiver.requests
        for metric in request.message.resource_metrics[0].scope_metrics[0].metrics
        for point in getattr(metric, metric.WhichOneof("data")).data_points
    ]
    assert set(map(ours, pushed)) == EXPECTED


def test_once_and_the_library_have_them_too(tmp_path):
    (tmp_path / "agent.toml").write_text(TWO_CLUSTERS, encoding="utf-8")
    printed = json.loads(cli("once", "--format", "json", "--config", tmp_path / "agent.toml").stdout)
    points = [point for c in printed["clusters"] for metric in c["metrics"] for point in metric["points"]]
    assert {ours(point["attributes"]) for point in points} == EXPECTED

    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], views=otel_slurm.views(), shutdown_on_exit=False)
    with otel_slurm.instrument(provider, load_config(tmp_path / "agent.toml")):
        metrics = collect(reader)
    assert {ours(point.attributes) for points in metrics.values() for point in points} == EXPECTED


def test_histograms_have_them():
    families, config = Families(attributes={"site": "north"}), Config(clusters=[DEMO])
    families(jobs=[job(1, "running")])
    families(jobs=[job(1, "completed")])
    collection = open_bridge(open_cluster(config, DEMO)).collect(families.reading)
    [durations] = [metric for metric in collection.metrics if metric.name == "slurm.job.run.duration"]
    assert [point.attributes["site"] for point in durations.data.data_points] == ["north"]


@pytest.mark.parametrize(
    "name",
    [
        "cluster",
        "pool",
        "priority.class",
        "resource-type",
        "partition",
        "queueName",
        "event.id",
        "set_by",
        "le",
        "job",
        "instance",
    ],
)
def test_a_clash_with_one_of_ours(name):
    for settings in (
        {"attributes": {name: "a"}},
        {"clusters": [Cluster(attributes={name: "a"})]},
        {"account_attributes": {name: {"*": "a"}}},
        {"node_attributes": {name: {"*": "a"}}},
    ):
        with pytest.raises(ConfigError, match=f"attributes.{name} clashes with the agent's own"):
            choose_families(Config(**settings))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[attributes]\na_b = 'x'\na.b = 'y'", "both are the label 'a_b'"),
        ("attributes.rack = 'x'\nnode_attributes.rack.'*' = 'y'", "clashes with attributes.rack"),
        ("[attributes]\n__name__ = 'x'", "must start with a letter"),
        ("[attributes]\nsite = ' '", "attributes.site is empty"),
        ("[attributes]\nrelease = 1.10", "attributes.release must be one text in quotes"),
        ("[attributes]\nsite = 'x'\ninterval = 5", r"move it above the table \[attributes\]"),
        ("[[clusters]]\n[clusters.attributes]\nslurm_conf = 'x'", "slurm_conf is a setting"),
        ("[node_attributes.rack]\nqueue = 'user'", "queue is a setting"),
        ('[attributes]\nsite = "a\\nb"', "must be one line of text"),
        ("[attributes]\nsite =\xa0'a'", "the character there is NO-BREAK SPACE"),
        ("[attributes]\nsite = “a”", "LEFT DOUBLE QUOTATION MARK"),
        ("include_queues = ['']", "holds an empty name"),
        ("[node_attributes]\nrack = 'r1'", r"write a table \[node_attributes.ATTRIBUTE\]"),
        ("[node_attributes.rack]\nr1 = ['n1', 'n2']", "rack.r1 must be one text in quotes"),
        ("[node_attributes.rack]\nn1.example = 'r1'", "put quotes around"),
        ("[node_attributes.rack]\n'n[1-' = 'r1'", "is not a host list"),
    ],
)
def test_a_mistake_in_the_tables(tmp_path, text, words):
    (tmp_path / "agent.toml").write_text(text, encoding="utf-8")
    with pytest.raises(ConfigError, match=words):
        choose_families(load_config(tmp_path / "agent.toml"))


def test_a_value_is_any_line_of_text():
    value = "Lab\xa0one \U0001f469\u200d\U0001f52c"
    assert Families(attributes={"site": value})(jobs=[job()]).by("slurm_job_count", "site") == {value: 1}


def test_accounts_take_the_first_match_or_inherit():
    tables = {"department": {"Sci*": "one", "s*": "two"}, "funder": {"lasers, arts": "x", "physics": "y"}}
    families = Families(account_attributes=tables)
    page = families(shares=shares(TREE), jobs=[job(account="spare")])
    assert page.by("slurm_queue_site_info", "queue", "department", "funder") == dict.fromkeys(
        [
            ("root", "none", "none"),
            ("science", "one", "none"),
            ("physics", "one", "y"),
            ("lasers", "one", "x"),
            ("arts", "none", "x"),
            ("spare", "two", "none"),
        ],
        1,
    )
    assert "slurm_queue_site_info" not in families(failed=["shares"], jobs=[job()]).names
    without_a_tree = families(jobs=[job(account="science")])
    assert without_a_tree.by("slurm_queue_site_info", "queue", "department") == {("science", "one"): 1}


def test_nodes_match_host_lists_and_wildcards():
    families = Families(node_attributes={"rack": {"n[08-11], m1": "r1", "n[1-2]?": "r2"}})
    page = families(nodes=[node(name) for name in ("n08", "n11", "m1", "n12", "n0", "n1")])
    racks = {"n08": "r1", "n11": "r1", "m1": "r1", "n12": "r2", "n0": "none", "n1": "none"}
    assert page.by("slurm_node_site_info", "node", "rack") == dict.fromkeys(racks.items(), 1)


def test_the_example():
    page = once("--demo", "--config", ROOT / "examples/agent/site.toml")
    assert page.by("slurm_queue_site_info", "department", site="north") == {
        "Natural sciences": 2,
        "Computer science": 1,
        "none": 1,
    }
    assert page.by("slurm_node_site_info", "rack") == {"r1": 2, "r2": 2, "r3": 2}


def test_an_included_account_keeps_the_ancestors_above_it():
    page = Families(include_queues=["lasers"])(shares=shares(TREE))
    assert page.by("slurm_queue_ancestor", "ancestor", queue="lasers") == {
        "lasers": 1,
        "physics": 1,
        "science": 1,
    }
    assert page.total("slurm_queue_ancestor") == 3


@given(st.lists(st.integers(0, 100), max_size=20))
def test_every_account_has_exactly_those_above_it(choices):
    parents, above = {"root": "none"}, {"root": set()}
    for number, choice in enumerate(choices):
        parent = list(parents)[choice % len(parents)]
        parents[f"a{number}"] = parent
        above[f"a{number}"] = above[parent] | {f"a{number}"}
    expected = {(account, ancestor): 1 for account in above for ancestor in above[account]}
    page = Families()(shares=shares(parents))
    assert page.by("slurm_queue_ancestor", "queue", "ancestor") == expected | {("root", "root"): 1}


def test_an_account_may_be_called_as_a_setting_is(tmp_path):
    (tmp_path / "site.toml").write_text(
        "[account_attributes.department]\nhistory = 'Arts'\nevents = 'Office'"
    )
    tables = load_config(tmp_path / "site.toml").account_attributes
    assert tables == {"department": {"history": "Arts", "events": "Office"}}
