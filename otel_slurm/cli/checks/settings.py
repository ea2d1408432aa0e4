"""The settings that the agent does not follow as they are written."""

from collections.abc import Iterable

from otel_slurm.cli.checks.findings import Finding
from otel_slurm.config.cautions import Caution


def check_settings(cautions: Iterable[Caution]) -> list[Finding]:
    return [
        Finding("FAIL" if caution.fails_check else "warn", caution.problem, caution.remedy)
        for caution in cautions
    ]
