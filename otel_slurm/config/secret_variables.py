"""Keeps the variables that hold the agent's secrets from its child processes."""

import os

from otel_slurm.config.schema import Config

# For the whole process, like the environment: a flag or a reload may drop the setting, but not its variable.
_withheld: set[str] = set()


def withhold_secret_variables(config: Config) -> None:
    names = [config.server.token_env, config.server.password_env]
    for destination in config.all_destinations():
        names += [destination.token_env, destination.password_env, destination.headers_env]
    if store := config.prometheus:
        names += [store.token_env, store.password_env, store.headers_env]
    for rest in filter(None, (cluster.rest for cluster in config.clusters)):
        # Where SLURM_JWT is no cluster's token, a token_command may need it to get one.
        if rest.token_env != "SLURM_JWT" or not (rest.token_file or rest.token_command):
            names.append(rest.token_env)
    _withheld.update(filter(None, names))


def environment_without_secrets() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name not in _withheld and not name.startswith("OTEL_")
    }
