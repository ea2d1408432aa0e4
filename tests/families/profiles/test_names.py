"""Each profile declares its tool's names, and no others."""

import pytest

from otel_slurm.families.catalogue import FAMILIES
from otel_slurm.support.errors import ConfigError
from tests.families.profiles.names import metric_names, series_names
from tests.support.readings import Families

COUNTS = {"vpenso": 62, "ubccr": 154, "armada": 24}
BY_NAME = {family.name: family for family in FAMILIES}


@pytest.mark.parametrize(("profile", "count"), COUNTS.items())
def test_a_profile_declares_exactly_its_names(profile, count):
    assert len(set(metric_names(profile))) == count
    declared = [metric.prometheus_name for metric in BY_NAME[profile].metrics]
    assert sorted(declared) == sorted(series_names(profile))


@pytest.mark.parametrize("profile", COUNTS)
def test_nothing_on_the_way_has_cause_to_add_a_suffix(profile):
    assert {(metric.kind, metric.unit) for metric in BY_NAME[profile].metrics} == {("gauge", "")}


def test_no_native_name_is_a_profiles():
    native = [
        metric.prometheus_name + part
        for family in FAMILIES
        if family.role != "profile"
        for metric in family.metrics
        for part in (("", "_bucket", "_sum", "_count") if metric.bounds else ("",))
    ]
    assert len(native) == len(set(native))
    assert not set(native) & {name for profile in COUNTS for name in series_names(profile)}


def test_vpenso_and_ubccr_cannot_run_together():
    assert len(series_names("vpenso") & series_names("ubccr")) == 40
    with pytest.raises(ConfigError, match="share 40 metric names"):
        Families(profiles=["vpenso", "ubccr"])
