"""What the agent's two HTTP clients, for slurmrestd and for OTLP, do alike."""

import os
import ssl

import requests

from otel_slurm.errors import ConfigError
from otel_slurm.text import one_line
from otel_slurm.version import __version__

USER_AGENT = f"otel-slurm/{__version__}"


def new_session(ca_file: str | None) -> requests.Session:
    session = requests.Session()
    # Otherwise ~/.netrc would add credentials, and REQUESTS_CA_BUNDLE would beat ca_file.
    session.trust_env = False
    system = ssl.get_default_verify_paths().cafile
    session.verify = ca_file or os.environ.get("REQUESTS_CA_BUNDLE") or system or True
    session.headers["User-Agent"] = USER_AGENT
    return session


def check_tls_files(ca_file: str | None, cert_file: str | None = None, key_file: str | None = None) -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise ConfigError(f"cannot use ca_file {ca_file}: {error.strerror}") from None
    if cert_file:
        load_certificate(context, cert_file, key_file)


def load_certificate(context: ssl.SSLContext, cert_file: str, key_file: str | None) -> None:
    try:
        context.load_cert_chain(cert_file, key_file, password="")  # never prompt for one
    except OSError as error:
        raise ConfigError(
            f"cannot use cert_file {cert_file} with key_file {key_file} (PEM, unencrypted): {error.strerror}"
        ) from None


def root_cause(error: BaseException) -> str:
    """requests wraps the one useful sentence in three layers."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    text = one_line(getattr(error, "strerror", None) or str(error) or type(error).__name__)
    hint = (
        "; if a private CA signed it, set ca_file" if isinstance(error, ssl.SSLCertVerificationError) else ""
    )
    return text + hint
