"""The kinds of panel: a number, a graph, a table and a remark."""

from typing import NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, text, timeseries
from grafana_foundation_sdk.builders.table import Panel as TablePanel
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")

# Grafana's names for units.
COUNT = "short"
HOURS = "locale"  # "short" would write 12,345 hours as 12.3 K
RATIO = "percentunit"
SECONDS = "s"
BYTES = "bytes"
PER_SECOND = "ops"
PER_MINUTE = "cpm"
DATE = "dateTimeAsIso"

# A state has the same colour on every dashboard.
_COLOURS = {
    "green": ("allocated", "running", "completed"),
    "light-green": ("mixed",),
    "blue": ("idle",),
    "yellow": ("pending", "stranded", "draining"),
    "orange": ("drained", "timeout"),
    "red": ("unavailable", "down", "failed"),
    "dark-red": ("not_responding", "node_fail"),
    "purple": ("reserved", "maintenance"),
    "gray": ("powered_down", "cancelled"),
}


# A table's headings are in Slurm's words.
_HEADINGS = {"queue": "Account", "pool": "Partition", "priority_class": "QOS", "ancestor": "Branch"}


class Column(NamedTuple):
    title: str
    query: str
    unit: str = COUNT


def number(title, description, query, unit=COUNT, *, warn_from=None, bad_below=None):
    steps = [models.Threshold(color="red" if bad_below else "text" if warn_from is None else "green")]
    if bad_below:
        steps.append(models.Threshold(value=bad_below, color="green"))
    if warn_from is not None:
        steps.append(models.Threshold(value=warn_from, color="orange"))
    return (
        _described(stat.Panel(), title, description)
        .height(4)
        .unit(unit)
        .no_value("-")
        .graph_mode(options.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
        # An instant query, so that a number that is unknown now does not show its last known value.
        .with_target(_target("A", query).instant())
    )


def graph(title, description, lines, unit=COUNT, *, stacked=False):
    """`lines` maps each legend to its query."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    panel = (
        _described(timeseries.Panel(), title, description)
        .height(8)
        .unit(unit)
        .min(0)
        .fill_opacity(60 if stacked else 0)
        .show_points(options.VisibilityMode.NEVER)
        .legend(legend.placement(options.LegendPlacement.BOTTOM))
        .tooltip(
            common.VizTooltipOptions()
            .mode(options.TooltipDisplayMode.MULTI)
            .sort(options.SortOrder.DESCENDING)
        )
    )
    if stacked:
        panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL))
    for index, (name, query) in enumerate(lines.items()):
        panel.with_target(_target(_letter(index), query).range().legend_format(name))
    if "{{state}}" in lines:
        for colour, states in _COLOURS.items():
            fixed = _setting("color", {"mode": "fixed", "fixedColor": colour})
            panel.override_by_regexp(f"/^({'|'.join(states)})$/", [fixed])
    return panel


def table(title, description, *columns):
    """A row for each set of labels, sorted by the first column."""
    panel = _described(TablePanel(), title, description).height(8).filterable(True).no_value("-")
    titles = dict(_HEADINGS)
    for index, column in enumerate(columns):
        panel.with_target(_target(_letter(index), column.query).instant().format(PromQueryFormat.TABLE))
        panel.override_by_name(column.title, [_setting("unit", column.unit)])
        titles[f"Value #{_letter(index)}" if len(columns) > 1 else "Value"] = column.title
    tidy = {"excludeByName": {"Time": True}, "renameByName": titles}
    return (
        panel.with_transformation(models.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(models.DataTransformerConfig(id_val="organize", options=tidy))
        .sort_by([common.TableSortByFieldState().display_name(columns[0].title).desc(True)])
    )


def remark(title, markdown):
    return text.Panel().title(title).description(markdown).content(markdown).height(3)


def _described(panel, title, description):
    return panel.title(title).description(description).datasource(DATASOURCE)


def _target(letter, query):
    # The agent's default interval. Grafana derives the window of a rate from it, also in an instant query.
    return prometheus.Dataquery().ref_id(letter).datasource(DATASOURCE).expr(query).interval("1m")


def _letter(index):
    return chr(ord("A") + index)


def _setting(name, value):
    return models.DynamicConfigValue(id_val=name, value=value)
