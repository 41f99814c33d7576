"""Which certificates are trusted."""

import contextlib
import functools
import os
import ssl
import sys

from mcplock.core.errors import ServerError, cause_of


@functools.cache
def named_trust() -> ssl.SSLContext | None:
    """What SSL_CERT_FILE and SSL_CERT_DIR name, if either is set."""
    file, folders = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    if not file and not folders:
        return None
    try:
        context = ssl.create_default_context(cafile=file or None, capath=folders or None)
    except OSError as fault:
        cause = "it holds no usable certificate" if isinstance(fault, ssl.SSLError) else cause_of(fault)
        raise _unusable("SSL_CERT_FILE" if file else "SSL_CERT_DIR", cause) from None
    # OpenSSL looks into the folders only during a handshake. With a file, it can do without them.
    if folders and not file and not any(map(_is_readable_folder, folders.split(os.pathsep))):
        raise _unusable("SSL_CERT_DIR", "it names no folder that can be read")
    return context


@functools.cache
def trust() -> ssl.SSLContext:
    """The trusted certificates, with those that the user has given a client, in whose place the guard connects."""
    context = _base_trust()
    for name in ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"):
        if file := os.environ.get(name):
            with contextlib.suppress(OSError):  # Not our variable, so its fault is not ours to fail on.
                context.load_verify_locations(file)
    return context


def _base_trust() -> ssl.SSLContext:
    if context := named_trust():
        return context
    if sys.platform == "linux" and ssl.get_default_verify_paths().cafile:
        # The same certificates as truststore's, which would load them again for each connection.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_default_verify_paths()
        return context
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _is_readable_folder(path: str) -> bool:
    return os.path.isdir(path) and os.access(path, os.X_OK)


def _unusable(name: str, cause: str) -> ServerError:
    return ServerError(f"cannot be reached, because {name} cannot be used: {cause}", f"correct or unset {name}")
