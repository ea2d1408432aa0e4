"""The two ways of reading a live cluster."""

from tests.support.agent import once

WAYS = ("commands", "rest")


def environment(slurm, way, user=None):
    """By REST, the token says who reads."""
    if way == "commands":
        return slurm.env
    return {
        "PATH": "/nowhere",
        "SLURM_JWT": slurm.token(user or "root"),
        "OTEL_SLURM_REST_URL": slurm.rest_url,
    }


def read(slurm, way, *arguments, user=None, env=None, status=0):
    variables = environment(slurm, way, user) | (env or {})
    return once(*arguments, env=variables, user=user if way == "commands" else None, status=status)


def nonzero(amounts):
    return {key: amount for key, amount in amounts.items() if amount}


def shortfalls(page):
    return set(page.by("slurm_agent_source_incomplete", "source", "reason"))
