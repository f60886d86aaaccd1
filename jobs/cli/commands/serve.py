"""`rayps serve`: answer requests for scores over HTTP, until interrupted."""

import signal
import socket
import time
from argparse import Namespace
from contextlib import suppress
from functools import partial

from ....protos.errors import InputError
from ....tables.saved.published import PublishedFolder
from ...report.diagnostics import logger
from ...saves import version_in
from ...serving import application
from ..output import print_result

_FIRST_VERSION_S = 600


def run(args: Namespace) -> None:
    from ....actors import serving
    from ....actors.runtime.connection import is_embedded

    _wait_for_first_version(args.folder)
    version_in(args.folder, args.version)  # refused before Ray starts
    if is_embedded(args.address):
        _check_port(args.host, args.port)
    given = {name: getattr(args, name) for name in ("folder", "num_replicas", "shards", "version", "model")}
    with serving.running(partial(application, given), args.host, args.port, args.address, logger.warning):
        print_result(f"Serving on http://{args.host}:{args.port}/predict")
        if is_embedded():
            logger.info(f"Metrics are at {serving.metrics_addresses()[0]}")
        with suppress(KeyboardInterrupt):
            while True:
                signal.pause()


def _wait_for_first_version(folder: str) -> None:
    """Wait, if this is the folder of a job that has not published yet."""
    published = PublishedFolder(folder)
    found = published.place.info()
    if not found.type or found.is_file or published.holds_other_files():
        return
    if published.latest() is None:
        logger.warning(f"Waiting for the first version in {published.place}.")
    deadline = time.monotonic() + _FIRST_VERSION_S
    while published.latest() is None and time.monotonic() < deadline:
        time.sleep(0.2)


def _check_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host}:{port}: {error}; choose another --host or --port") from None
