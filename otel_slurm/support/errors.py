"""Failures whose message is fit to show to the user as it is."""


class AgentError(Exception):
    """Something the agent needs is missing or refused."""

    remedy = ""  # what the user can do about it; `check` prints it on a line of its own


class ConfigError(AgentError, ValueError):
    """A setting is wrong."""


class SetupError(AgentError):
    """The host lacks something that the settings need."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem}; {remedy}")
        self.problem = problem
        self.remedy = remedy


class SourceError(AgentError):
    """One query failed. Subclasses for known causes have a better remedy."""

    remedy = "repeat the query as the agent's user; docs/operate.md has the usual causes"


class NotOffered(AgentError):
    """This cluster or API has no such data. That is no fault, and the metrics are just absent."""
