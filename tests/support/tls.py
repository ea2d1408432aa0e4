"""A private CA, with a certificate for 127.0.0.1 that servers and clients can both use."""

from typing import NamedTuple

import trustme


class Certificates(NamedTuple):
    ca: str
    cert: str
    key: str


def certificates(folder):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1", "localhost")
    files = Certificates(*(str(folder / f"{name}.pem") for name in Certificates._fields))
    for blob, path in zip(
        (authority.cert_pem, issued.cert_chain_pems[0], issued.private_key_pem), files, strict=True
    ):
        blob.write_to_path(path)
    return files
