"""Settings that a program passes to the library, and keys that a file gets wrong."""

from datetime import timedelta
from pathlib import Path

import pytest

from otel_slurm import Cluster, Config, ConfigError, Rest

REQUIRED = {Config: {}, Cluster: {}, Rest: {"url": "unix:/nowhere"}}
FIELDS = [(kind, name) for kind in REQUIRED for name in kind.__struct_fields__]


@pytest.mark.parametrize(("kind", "name"), FIELDS)
@pytest.mark.parametrize("wrong", [object(), [object()], b"debug"], ids=["object", "list", "bytes"])
def test_every_argument_has_its_type_checked(kind, name, wrong):
    with pytest.raises(ConfigError, match=f"{name} must be "):
        kind(**REQUIRED[kind] | {name: wrong})


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind, name in FIELDS if "Sequence" in str(kind.__annotations__[name])]
)
def test_a_string_is_no_list(kind, name):
    with pytest.raises(ConfigError, match=f"{name} must be a list, not str"):
        kind(**REQUIRED[kind] | {name: "debug"})


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"interval": "60"}, "interval must be a number, not str"),
        ({"interval": timedelta(minutes=1)}, "interval must be a number, not timedelta"),
        ({"timeout": True}, "timeout must be a number, not bool"),
        ({"max_faults": 1.5}, "max_faults must be a whole number"),
        ({"enable": None}, "enable must be a list"),
        ({"clusters": Cluster()}, "clusters must be a list, not Cluster"),
        ({"clusters": ["alpha"]}, "each item of clusters must be a Cluster, not str"),
    ],
)
def test_the_message_names_what_was_wanted(settings, words):
    with pytest.raises(ConfigError, match=words):
        Config(**settings)


def test_paths_sets_generators_and_whole_floats_serve():
    clusters = (Cluster(name=name, bin_dir=Path("/opt", name)) for name in "ab")
    config = Config(clusters=clusters, exclude_pools={"debug"}, max_series=1e5)
    assert [cluster.bin_dir for cluster in config.clusters] == ["/opt/a", "/opt/b"]
    assert (config.exclude_pools, repr(config.max_series)) == (("debug",), "100000")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[labels]", "unknown key 'labels'; the valid ones are version, interval, "),
        ("[server]\nport = 1", "unknown key 'server.port'; the valid ones are enabled, listen, "),
        ("[server]\ninterval = 1", r"interval is a top-level key; move it above the first \[table\]"),
        ("queue = 'qos'", "the valid ones are account, partition, user"),
        ("exclude_pool = []", "the nearest valid one is 'exclude_pools'"),
    ],
)
def test_only_a_near_name_is_suggested(settings, text, words):
    with pytest.raises(ConfigError, match=words):
        settings(file=text)
