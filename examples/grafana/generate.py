"""Writes each module of boards/ as JSON, to dashboards/ or to the folder given."""

import sys
from pathlib import Path

from boards import consumption, gpus, job, nodes, overview, queues, scheduler, waiting, waste
from grafana_foundation_sdk.cog.encoder import JSONEncoder


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for module in (overview, waiting, gpus, queues, consumption, nodes, scheduler, waste, job):
        dashboard = module.DASHBOARD.build()
        text = JSONEncoder(sort_keys=True, indent=1).encode(dashboard)
        (folder / f"{dashboard.uid}.json").write_text(text + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "dashboards")
