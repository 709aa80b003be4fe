"""A kubeconfig's certificates, held in memory."""

from __future__ import annotations

import base64
import ssl
import tempfile
from pathlib import Path

from ..model import Json
from . import documents


def material(entry: Json, key: str) -> bytes:
    """Return the PEM that is embedded as `KEY-data`, else that of the file named by `KEY`."""
    if f"{key}-data" in entry:
        return base64.b64decode(entry[f"{key}-data"])
    return Path(entry[key]).read_bytes() if key in entry else b""


def client_certificate(user: Json) -> bytes:
    """Return the certificate and its key, or nothing."""
    certificate = material(user, "client-certificate")
    return certificate + b"\n" + material(user, "client-key") if certificate else b""


def context(cluster: Json, certificate_and_key: bytes = b"") -> ssl.SSLContext:
    # Not `create_default_context`: from Python 3.13 it rejects the CAs of many older clusters.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if documents.is_true(cluster.get("insecure-skip-tls-verify")):
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    elif authority := material(cluster, "certificate-authority"):
        tls.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    else:
        tls.load_default_certs()
    if certificate_and_key:
        with tempfile.NamedTemporaryFile() as file:  # OpenSSL takes a key from a file only.
            file.write(certificate_and_key)
            file.flush()
            tls.load_cert_chain(file.name, password="")
    return tls
