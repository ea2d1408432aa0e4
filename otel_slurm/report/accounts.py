"""The tree of accounts, and a site's own attributes of them."""

from collections.abc import Collection, Mapping, Sequence

from otel_slurm.config.schema import AttributeTables
from otel_slurm.model import words
from otel_slurm.model.accounts import lineage
from otel_slurm.model.names import NONE
from otel_slurm.report.source import Source
from otel_slurm.view.site_attributes import SiteAttributes


class AccountTree:
    """It asks accounting only when a report needs the tree."""

    def __init__(self, source: Source, attributes: AttributeTables) -> None:
        self._source = source
        self._attributes = SiteAttributes(attributes, of_hosts=False)
        self._lineages: dict[str, Sequence[str]] = {}
        self._values: dict[str, Mapping[str, str]] = {}

    @property
    def accounts(self) -> Collection[str]:
        return self._source.account_parents.keys()

    @property
    def may_be_hidden(self) -> bool:
        facts = self._source.facts
        return not facts.is_privileged and facts.private_data != frozenset()

    def lineage(self, account: str) -> Sequence[str]:
        """The account, then those above it."""
        if account not in self._lineages:
            self._lineages[account] = lineage(account, self._source.account_parents)
        return self._lineages[account]

    def attribute(self, account: str, name: str) -> str:
        if account not in self._values:
            pairs = self._attributes.pairs(self.lineage(account))
            self._values[account] = dict(zip(pairs[::2], pairs[1::2], strict=True))
        return self._values[account][name]

    def without_values(self, names: Sequence[str]) -> str | None:
        """Names those of these attributes that none of the report's accounts has."""
        given = {name for values in self._values.values() for name, value in values.items() if value != NONE}
        asked = {name for values in self._values.values() for name in values}.intersection(names)
        if not (empty := sorted(asked - given)):
            return None
        return f"No account of this report matches a line of [account_attributes.{empty[0]}]."

    def unplaced(self) -> str | None:
        """Names the accounts whose way up to root was needed, and is not known."""
        strays = sorted(name for name, line in self._lineages.items() if line[-1] not in ("root", NONE))
        if not strays:
            return None
        return (
            f"Accounting does not show what is above the account {words.listed(strays)}, as when it was "
            "deleted or PrivateData hides it. It is in no other account's branch, and inherits no attribute."
        )
