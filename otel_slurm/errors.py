"""Failures whose message is fit to show to the user as it is."""


class AgentError(Exception):
    """Something the agent needs is missing or refused."""


class ConfigError(AgentError, ValueError):
    """A setting is wrong."""


class SourceError(AgentError):
    """One query of Slurm failed."""


class NotOffered(AgentError):
    """This cluster or API has no such data. Not a fault: the metrics are just absent."""
