"""Serves local folders as S3 buckets on the loopback interface, for reading only, with a delay before each answer.

It checks no signature and sends files by `sendfile`, so that it takes little from the cores that it shares.
"""

import argparse
import contextlib
import os
import re
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

_DATE = "2020-01-01T00:00:00.000Z"


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, root: Path, delay_s: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root.resolve()
        self.delay_s = delay_s


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_GET(self) -> None:
        time.sleep(self.server.delay_s)
        url = urlsplit(self.path)
        path = Path(os.path.normpath(f"{self.server.root}/{unquote(url.path)}"))
        if path.is_relative_to(self.server.root) and path.is_file():
            self._send_file(path)
        elif path.parent == self.server.root and path.is_dir():
            self._send_list(path, parse_qs(url.query).get("prefix", [""])[0])
        else:
            self._begin(404, 0)

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        """Print nothing."""

    def _begin(self, status: int, length: int, **headers: str) -> None:
        self.send_response(status)
        for name, value in {"Content_Length": str(length), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def _send_file(self, path: Path) -> None:
        size = path.stat().st_size
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        first, last = (int(wanted[1]), min(int(wanted[2]), size - 1)) if wanted else (0, size - 1)
        self._begin(206 if wanted else 200, last + 1 - first, Content_Range=f"bytes {first}-{last}/{size}")
        if self.command == "GET":
            with open(path, "rb") as file, contextlib.suppress(ConnectionError):
                self.connection.sendfile(file, first, last + 1 - first)

    def _send_list(self, bucket: Path, prefix: str) -> None:
        keys = {str(path.relative_to(bucket)): path for path in sorted(bucket.rglob("*")) if path.is_file()}
        entries = [
            f"<Contents><Key>{escape(key)}</Key><Size>{path.stat().st_size}</Size>"
            f"<LastModified>{_DATE}</LastModified></Contents>"
            for key, path in keys.items()
            if key.startswith(prefix)
        ]
        body = f"<ListBucketResult><KeyCount>{len(entries)}</KeyCount>{''.join(entries)}</ListBucketResult>".encode()
        self._begin(200, len(body))
        if self.command == "GET":
            self.wfile.write(body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, help="each folder in it is a bucket")
    parser.add_argument("--delay-ms", type=float, default=0)
    options = parser.parse_args()
    with _Server(options.root, options.delay_ms / 1000) as server:
        print(server.server_port, flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
