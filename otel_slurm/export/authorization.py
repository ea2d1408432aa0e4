"""The headers that a destination or a store is sent, and the Authorization that a scraper must send."""

from otel_slurm.config import Destination, Server
from otel_slurm.config.environment import headers_in
from otel_slurm.config.schema import GRAFANA_CLOUD, Client
from otel_slurm.support.credentials import basic_authorization, header_value, read_secret


def request_headers(settings: Client) -> dict[str, str]:
    headers = {
        name.lower(): header_value(name, value, "a header") for name, value in settings.headers.items()
    }
    headers |= headers_in(settings.headers_env) if settings.headers_env else {}
    credentials = authorization(settings)
    return headers | ({"authorization": credentials} if credentials else {})


def authorization(settings: Server | Client) -> str | None:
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
