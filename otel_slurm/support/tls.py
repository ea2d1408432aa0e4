"""Loads certificates, with errors that name the setting."""

import contextlib
import os
import ssl
from pathlib import Path

from otel_slurm.support.errors import ConfigError


def check_tls_files(ca_file: str | None, cert_file: str | None = None, key_file: str | None = None) -> None:
    """Raises ConfigError if one of the files cannot be loaded."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise ConfigError(f"cannot use ca_file {ca_file}: {error.strerror}") from None
    if cert_file:
        load_certificate(context, cert_file, key_file)


def system_roots() -> bytes:
    """The certificates that OpenSSL trusts, as PEM: the system's, or SSL_CERT_FILE's and SSL_CERT_DIR's."""
    defaults = ssl.get_default_verify_paths()
    files = [Path(defaults.cafile)] if defaults.cafile else []
    folders = os.environ.get(defaults.openssl_capath_env) or defaults.openssl_capath
    for folder in folders.split(os.pathsep):
        files += Path(folder).glob("????????.[0-9]")  # OpenSSL finds them by a hash of the subject
    roots = []
    for file in files:
        with contextlib.suppress(OSError):  # OpenSSL too passes over a broken link
            roots.append(file.read_bytes())
    return b"\n".join(roots)


def load_certificate(context: ssl.SSLContext, cert_file: str, key_file: str | None) -> None:
    try:
        context.load_cert_chain(cert_file, key_file, password="")  # never prompt for one
    except OSError as error:
        raise ConfigError(
            f"cannot use cert_file {cert_file} with key_file {key_file} (PEM, unencrypted): {error.strerror}"
        ) from None
