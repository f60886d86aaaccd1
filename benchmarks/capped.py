"""Run a command in a memory cgroup that leaves it little page cache, so that files on disk are really read from there.

The limit follows what the processes themselves hold. The command's last line of JSON gains `bytes_read`.
It needs root and version 1 of cgroups. Usage: capped.py MEGABYTES_OF_CACHE COMMAND...
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MEMORY_CGROUPS = Path("/sys/fs/cgroup/memory")


def own_group() -> Path:
    (line,) = (line for line in Path("/proc/self/cgroup").read_text().splitlines() if ":memory:" in line)
    return MEMORY_CGROUPS / line.split(":/")[1]


def figures_in(file: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, file.read_text().splitlines())}


def keep_cache_below(group: Path, cache_bytes: int) -> None:
    held = figures_in(group / "memory.stat")
    needed = held["rss"] + held["shmem"] + int((group / "memory.kmem.usage_in_bytes").read_text())
    with contextlib.suppress(OSError):  # it is refused while dirty pages are being written
        (group / "memory.limit_in_bytes").write_text(str(needed + cache_bytes))


def main() -> None:
    cache_bytes, command = int(sys.argv[1]) * 2**20, sys.argv[2:]
    group = own_group() / f"rayps-benchmark-{os.getpid()}"
    group.mkdir()
    (group / "memory.oom_control").write_text("1")  # a process that meets the limit waits for the next
    read_before = figures_in(Path("/proc/vmstat"))["pgpgin"]
    with tempfile.TemporaryFile("w+") as output:
        joined = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', group, *command]
        process = subprocess.Popen(joined, stdout=output)
        while process.poll() is None or (group / "cgroup.procs").read_text():
            keep_cache_below(group, cache_bytes)
            time.sleep(0.02)
        group.rmdir()
        if process.returncode:
            sys.exit(process.returncode)
        output.seek(0)
        result = json.loads(output.read().splitlines()[-1])
    print(json.dumps(result | {"bytes_read": 1024 * (figures_in(Path("/proc/vmstat"))["pgpgin"] - read_before)}))


if __name__ == "__main__":
    main()
