import contextlib
import random
import socket
from types import SimpleNamespace

import psutil
import pytest

from ..waiting import wait_for

ROLES = ("Coordinator", "SparseShard", "DenseShard", "PullDense", "Trainer")
# Ray's servers take ports that the kernel picks, from 32768 up, and its workers and client servers those up to 24000.
# If one of them takes a port that was meant for another, the whole head stops.
QUIET_PORTS = range(25_000, 32_768)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session")
def actors():
    """Lists the processes of rayps's actors, among those that this one has started."""

    def find(*roles):
        found = []
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                title = "".join(process.cmdline()[:1]).partition(".")[0].strip()
                if title.startswith("ray::") and title[5:] in (roles or ROLES):
                    found.append(process)
        return found

    return find


@pytest.fixture(scope="session")
def eventually():
    return lambda condition, patience_s=120: wait_for(condition, patience_s)


@pytest.fixture(scope="session")
def ray_head(_ray_at_exit, tmp_path_factory, eventually):
    """Runs `ray start --head` for the length of a `with` block. `check()` fails, with its output, if it has stopped."""

    @contextlib.contextmanager
    def run(ray_command, *flags, env, cwd=None):
        _ray_at_exit.shutdown()  # the embedded cluster would compete for the cores
        free = (port for port in random.Random().sample(QUIET_PORTS, 100) if not listens(port))
        port, client_port, dashboard_port = next(free), next(free), next(free)
        start = "start --head --block --num-cpus 2 --disable-usage-stats"
        start += f" --port {port} --ray-client-server-port {client_port}"
        start += f" --dashboard-port {dashboard_port} --dashboard-agent-listen-port {next(free)}"
        command, log = [*ray_command, *start.split(), *flags], tmp_path_factory.mktemp("head") / "output"
        with log.open("w") as output:
            head = psutil.Popen(command, env=env | {"PYTHONUNBUFFERED": "1"}, cwd=cwd, stdout=output, stderr=output)

        def check():
            assert head.poll() is None, f"Ray's head has stopped:\n{log.read_text()}"

        def is_ready():
            check()
            return "Ray runtime started" in log.read_text() and listens(client_port)

        try:
            eventually(is_ready)
            yield SimpleNamespace(
                address=f"127.0.0.1:{port}",
                client=f"ray://127.0.0.1:{client_port}",
                dashboard=f"http://127.0.0.1:{dashboard_port}",
                check=check,
            )
        finally:
            for process in [*head.children(recursive=True), head] if head.poll() is None else []:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            head.wait()

    return run
