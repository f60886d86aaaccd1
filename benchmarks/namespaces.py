"""Hosts on one machine: network namespaces on a bridge, each with its own /dev/shm and /tmp. It needs root."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

_BRIDGE = "hosts"
_PRIVATE = "mount -t tmpfs tmpfs /dev/shm && mount -t tmpfs tmpfs /tmp && echo ready && exec sleep infinity"


def _ip(*commands: str) -> None:
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


class Host:
    def __init__(self, number: int) -> None:
        self.number, self.address = number, f"10.77.0.{number + 1}"
        unshare = ["unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        self._holder = subprocess.Popen([*unshare, "sh", "-c", _PRIVATE], stdout=subprocess.PIPE)
        self._holder.stdout.readline()
        self.pid = int(Path(f"/proc/{self._holder.pid}/task/{self._holder.pid}/children").read_text())
        _ip(
            f"link add host{number} type veth peer name eth0 netns {self.pid}",
            f"link set host{number} master {_BRIDGE} up",
        )
        self.run("sh", "-c", f"ip link set lo up && ip addr add {self.address}/24 dev eth0 && ip link set eth0 up")

    def command(self, *words: object) -> list[str]:
        return ["nsenter", "--target", str(self.pid), "--net", "--mount", "--pid", "--wdns=/tmp", *map(str, words)]

    def run(self, *words: object, **how: object) -> str:
        done = subprocess.run(self.command(*words), capture_output=True, text=True, **how)
        if done.returncode:
            raise SystemExit(f"{words[0]} failed on host {self.number}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
        return done.stdout

    def set_link(self, state: str) -> None:
        """Cut the host off with "down", and connect it again with "up"."""
        _ip(f"link set host{self.number} {state}")

    def mapped_files(self) -> set[tuple[str, str]]:
        """The device and folder of each of rayps's files that some process of the host maps."""
        found = set()
        for maps in Path(f"/proc/{self.pid}/root/proc").glob("[0-9]*/maps"):
            with contextlib.suppress(OSError):
                lines = [line.split() for line in maps.read_text().splitlines() if "/dev/shm/rayps-" in line]
                found |= {(words[3], Path(words[5]).parent.name) for words in lines}
        return found

    def segments(self) -> tuple[int, int]:
        """How many TCP segments the host has sent, and how many of them again."""
        lines = Path(f"/proc/{self.pid}/net/snmp").read_text().splitlines()
        counts = dict(zip(*(line.split() for line in lines if line.startswith("Tcp:")), strict=True))
        return int(counts["OutSegs"]), int(counts["RetransSegs"])

    def close(self) -> None:
        """The end of its first process ends all the others."""
        subprocess.run(["ip", "link", "delete", f"host{self.number}"], capture_output=True)  # frees its name at once
        self._holder.kill()
        self._holder.wait()


def started_by(command: subprocess.Popen) -> psutil.Process:
    """The process that a host's `command` runs. Signals are not passed on to it."""
    return psutil.Process(command.pid).children()[0]


@contextlib.contextmanager
def hosts(count: int) -> Iterator[list[Host]]:
    if subprocess.check_output(["ip", "route"]).strip():
        raise SystemExit("Run this in a network namespace of its own, as under `unshare --net`.")
    _ip(
        f"link add {_BRIDGE} address 02:00:00:00:00:01 type bridge",  # else its address changes as hosts come and go
        f"addr add 10.77.0.254/24 dev {_BRIDGE}",
        f"link set {_BRIDGE} up",
    )
    with contextlib.ExitStack() as stack:
        stack.callback(_ip, f"link delete {_BRIDGE}")
        yield [stack.enter_context(contextlib.closing(Host(number))) for number in range(count)]


@contextlib.contextmanager
def delayed(host: Host, delay_ms: int) -> Iterator[list[int]]:
    """Lead the host's link through VDE's wirefilter, which needs no netem. It delays each direction.

    Yields the ids of the relays' processes.
    """
    link, near, far, side = (f"{name}{host.number}" for name in ("host", "near", "far", "side"))
    _ip(
        f"link add {side} type bridge",
        f"tuntap add {near} mode tap",
        f"tuntap add {far} mode tap",
        f"link set {side} up",
    )
    _ip(f"link set {link} master {side}", f"link set {near} master {side} up", f"link set {far} master {_BRIDGE} up")
    with tempfile.TemporaryDirectory() as scratch:
        quiet = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        programs = [subprocess.Popen(["vde_switch", "--hub", "--tap", near, "--sock", f"{scratch}/hub"], **quiet)]
        time.sleep(1)
        programs.append(
            subprocess.Popen(["wirefilter", "-v", f"{scratch}/hub:tap://{far}", "-d", str(delay_ms)], **quiet)
        )
        time.sleep(1)
        try:
            yield [program.pid for program in programs]
        finally:
            for program in programs:
                os.kill(program.pid, signal.SIGKILL)
                program.wait()
            _ip(f"link set {link} master {_BRIDGE}", *(f"link delete {name}" for name in (near, far, side)))
