"""The Authorization header that a destination is sent, or that a scraper must send."""

from otel_slurm.config import Destination, Server
from otel_slurm.config.schema import GRAFANA_CLOUD
from otel_slurm.support.credentials import basic_authorization, read_secret


def authorization(settings: Server | Destination) -> str | None:
    """Read anew each time, so that a secret can be rotated without a restart."""
    if settings.username:
        # Grafana Cloud takes its token as the password.
        is_token = isinstance(settings, Destination) and settings.name == GRAFANA_CLOUD
        password = read_secret(
            "token" if is_token else "password", settings.password_file, settings.password_env
        )
        return basic_authorization(settings.username, password)
    if settings.token_file or settings.token_env:
        return f"Bearer {read_secret('token', settings.token_file, settings.token_env)}"
    return None
