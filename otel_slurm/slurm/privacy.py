"""Reads Slurm's PrivateData, and remembers it, so that a failed query never makes a site's numbers public."""

from collections.abc import Callable

from otel_slurm.model.snapshot import Snapshot

# Not "cloud": before 23.02 that word shows powered-down nodes, and it hides nothing.
_WORDS = ("accounts", "events", "jobs", "nodes", "partitions", "reservations", "usage", "users")


class PrivacyWatch:
    def __init__(self, read_file: Callable[[], frozenset[str] | None] | None = None) -> None:
        """A node gives `read_file`, which reads PrivateData from slurm.conf in place of the source config."""
        self._read_file = read_file
        self._words: frozenset[str] | None = None
        self._of_database: frozenset[str] = frozenset()

    def update(self, snapshot: Snapshot) -> frozenset[str] | None:
        """The value for `Snapshot.private_data`."""
        if self._read_file:
            self._keep(self._read_file())
        elif snapshot.has("config") or "config" in snapshot.not_offered:
            self._keep(snapshot.config.private_data)
        if snapshot.accounting:
            self._of_database = snapshot.accounting.private_data
        return None if self._words is None else self._words | self._of_database

    def _keep(self, words: frozenset[str] | None) -> None:
        """None means that the setting is not told: what was read before stands, or else nothing is hidden."""
        self._words = (self._words or frozenset()) if words is None else words


def private_words(setting: str) -> frozenset[str]:
    """What the setting hides from ordinary users. Like Slurm, this finds each singular anywhere in it."""
    setting = setting.lower()
    return frozenset(word for word in _WORDS if word.removesuffix("s") in setting or "all" in setting)
