"""Puts panels on a dashboard, with the variables that their queries use."""

from itertools import count

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as models
from panels import DATASOURCE

_TAG = "otel-slurm"
_GRID_WIDTH = 24
_FILTERS = {
    "pool": ("Partition", 'label_values(slurm_pool_status{cluster="$cluster"}, pool)'),
    "ancestor": (
        "Branch of accounts",
        'label_values(slurm_queue_ancestor{cluster="$cluster", ancestor!="root"}, ancestor)',
    ),
    "queue": ("Account", 'label_values(slurm_queue_job_count{cluster="$cluster"}, queue)'),
}


def board(uid, title, description, *lines):
    """Each of `lines` is a heading, or a list of panels that share the width."""
    others = dashboard.DashboardLink("Slurm").type(models.DashboardLinkType.DASHBOARDS).tags([_TAG])
    built = (
        dashboard.Dashboard(f"Slurm / {title}")
        .uid(uid)
        .description(description)
        .tags([_TAG])
        .time("now-6h", "now")
        .refresh("1m")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(others.include_vars(True).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_variable("cluster", "Cluster", "label_values(slurm_agent_source_up, cluster)"))
    )
    ids = count(1)
    queries = []
    for line in lines:
        if isinstance(line, str):
            built.with_row(dashboard.Row(line).id(next(ids)))
            continue
        for panel in line:
            built.with_panel(panel.id(next(ids)).span(_GRID_WIDTH // len(line)))
            queries += [target.expr for target in panel.build().targets or ()]
    everything = models.VariableOption(text="All", value="$__all")
    for name, (label, values) in _FILTERS.items():
        if any(f"${name}" in query for query in queries):
            variable = _variable(name, label, values).multi(True).include_all(True)
            built.with_variable(variable.all_value(".*").current(everything))
    return built


def _variable(name, label, values):
    return (
        dashboard.QueryVariable(name)
        .label(label)
        .datasource(DATASOURCE)
        .query(values)
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(models.VariableSort.ALPHABETICAL_ASC)
    )
