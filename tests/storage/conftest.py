"""Storage that fails on demand: the local disk behind Arrow, and an S3 mock."""

import errno
import io
import threading
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pyarrow import fs

from rayps.tables.filesystem import path, retries

from ..tables.conftest import tables  # noqa: F401


class FailingDisk(fs.FSSpecHandler):
    """The local disk, whose calls are numbered from 0. Those for which `fails(number, method, path)` holds raise."""

    def __init__(self):
        self._disk = fs.LocalFileSystem()
        self._lock = threading.Lock()
        self.fail(lambda *_: False)

    def fail(self, fails, code=errno.EIO):
        self.fails = fails
        self.code = code
        self.calls = 0

    def check(self, method, path):
        with self._lock:
            number = self.calls
            self.calls += 1
        if self.fails(number, method, path):
            raise OSError(self.code, "injected failure")

    def _call(self, method, path, *arguments):
        self.check(method, path)
        return getattr(self._disk, method)(path, *arguments)

    def get_type_name(self):
        return "failing"

    def get_file_info(self, paths):
        return [self._call("get_file_info", path) for path in paths]

    def get_file_info_selector(self, selector):
        self.check("list", selector.base_dir)
        return self._disk.get_file_info(selector)

    def create_dir(self, path, recursive):
        self._call("create_dir", path)

    def delete_dir(self, path):
        self._call("delete_dir", path)

    def delete_file(self, path):
        self._call("delete_file", path)

    def move(self, source, target):
        self._call("move", source, target)
        self.check("moved", target)  # the move was made, but its answer is lost

    def open_input_file(self, path):
        self.check("open_input_file", path)
        return pa.PythonFile(_FailingFile(self, path, "r"), "r")

    def open_output_stream(self, path, metadata):
        self.check("open_output_stream", path)
        return pa.PythonFile(_FailingFile(self, path, "w"), "w")


class _FailingFile(io.FileIO):
    """Its first read or write counts as a call to the disk, and so does closing it after writing."""

    def __init__(self, disk, path, mode):
        super().__init__(path, mode)
        self._disk = disk
        self._used = False

    def _use(self):
        if not self._used:
            self._used = True
            self._disk.check("transfer", self.name)

    def read(self, *size):
        self._use()
        return super().read(*size)

    def readinto(self, buffer):
        self._use()
        return super().readinto(buffer)

    def write(self, data):
        self._use()
        return super().write(data)

    def close(self):
        written = not self.closed and self.writable()
        super().close()
        if written:
            self._disk.check("close", self.name)


@pytest.fixture
def no_pauses(monkeypatch):
    """Retries wait on a clock of their own, which takes no time."""
    clock = SimpleNamespace(now=1.0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(retries, "time", clock)
    return clock


@pytest.fixture
def disk(monkeypatch, no_pauses):
    """Every local Place, and all data at a file:// address, goes through this disk."""
    handler = FailingDisk()
    arrow = SimpleNamespace(**{**vars(fs), "LocalFileSystem": lambda: fs.PyFileSystem(handler)})
    monkeypatch.setattr(path, "fs", arrow)
    monkeypatch.setattr(path, "file_system_of", lambda uri: (arrow.LocalFileSystem(), uri.removeprefix("file://")))
    monkeypatch.setattr(path.StoragePath, "_sync", lambda *_: None)  # for speed
    return handler


class S3:
    """A mock on the loopback interface. It lists its `requests`, and answers with `status(request)` if that is set."""

    def __init__(self):
        server = pytest.importorskip("moto.server")
        from werkzeug.serving import make_server

        self._moto = server.create_backend_app("s3")
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.query = f"endpoint_override=127.0.0.1:{self._server.port}&scheme=http&region=us-east-1"
        self.requests = []
        self.status = lambda request: None
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        from moto.s3.models import s3_backends

        self._backend = s3_backends["123456789012"]["aws"]
        self._backend.reset()
        self._backend.create_bucket("bucket", "us-east-1")

    def address(self, path, login="user:secret@"):
        return f"s3://{login}bucket/{path}?{self.query}"

    def put(self, key, content):
        self._backend.put_object("bucket", key, content)

    def objects(self):
        return {key: found.value for key, found in self._backend.get_bucket("bucket").keys.items()}

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, environ, start_response):
        user = environ.get("HTTP_AUTHORIZATION", "").partition("Credential=")[2].partition("/")[0]
        request = SimpleNamespace(method=environ["REQUEST_METHOD"], path=environ["PATH_INFO"], user=user)
        self.requests.append(request)
        if status := self.status(request):
            start_response(f"{status} Injected", [("Content-Length", "0")])
            return []
        return self._moto(environ, start_response)


@pytest.fixture
def s3(monkeypatch, caplog):
    caplog.set_level("ERROR", "werkzeug")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "environment")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "unused")
    mock = S3()
    yield mock
    mock.close()
