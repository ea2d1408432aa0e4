import os

import pytest

from otel_slurm.cli.options import with_config


@pytest.fixture
def settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("otel_slurm.cli.options.start_logging", lambda *_, **__: None)

    def resolve(flags="", file=None, **variables):
        if file is not None:
            (tmp_path / "agent.toml").write_text(file)
            flags += f" --config {tmp_path}/agent.toml"
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(f"OTEL_{name}", value)
            return with_config(lambda config: config).main(flags.split(), standalone_mode=False)

    return resolve
