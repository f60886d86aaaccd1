"""Whether a Ray cluster answers at an address. `ray.init` itself would retry for many minutes without a word."""

from __future__ import annotations

import os
import socket
import time
from urllib.parse import urlsplit

from . import ray_internals

_CLIENT_SCHEME = "ray://"
_CLIENT_PORT = 10001
_ATTEMPT_S = 5
_RETRY_S = 0.5

# Ray's servers speak gRPC. Each side of an HTTP/2 connection opens with a SETTINGS frame (RFC 9113, section 3.4).
_FRAME_HEADER_BYTES = 9
_FRAME_TYPE_AT = 3
_SETTINGS = 4
_CLIENT_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, _SETTINGS, 0, 0, 0, 0, 0])


def why_unreachable(address: str, *, patience_s: float = 0) -> str | None:
    """None if a server answers at a Ray address within that time, and otherwise what happened instead.

    Raises ValueError or ConnectionError if the text names no host and port.
    """
    if address.startswith(_CLIENT_SCHEME):
        parts = urlsplit(address)
    elif "://" in address:  # a plug-in's scheme, which only Ray can resolve
        return None
    else:
        parts = urlsplit(f"//{ray_internals.resolved_address(address)}")
    deadline = time.monotonic() + patience_s
    while True:
        reason = _greet(parts.hostname, parts.port or _CLIENT_PORT)
        if reason is None or time.monotonic() >= deadline:
            return reason
        time.sleep(_RETRY_S)


def _greet(host: str | None, port: int) -> str | None:
    try:
        with socket.create_connection((host, port), _ATTEMPT_S) as connection:
            if os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true"):  # a greeting would need the certificates
                return None
            connection.sendall(_CLIENT_PREFACE)
            with connection.makefile("rb") as reply:
                header = reply.read(_FRAME_HEADER_BYTES)
    except OSError as error:
        return str(error.strerror or error).lower()
    if len(header) < _FRAME_HEADER_BYTES or header[_FRAME_TYPE_AT] != _SETTINGS:
        return "what listens there is not Ray"
    return None
