"""How many compilers may run at once."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import struct
import sys
from pathlib import Path

from nativefix._support.cores import core_count

# What one compiler takes on torch's headers, with room for templated kernels.
_MEMORY_PER_JOB = 4 << 30
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def parallel_jobs() -> int:
    stated = os.environ.get("MAX_JOBS", "")
    if stated.isdecimal() and int(stated):
        return int(stated)
    return jobs_for(core_count(), available_memory())


def jobs_for(cores: int, memory: int | None) -> int:
    return cores if memory is None else max(1, min(cores, memory // _MEMORY_PER_JOB))


def available_memory() -> int | None:
    if sys.platform == "win32":
        status = ctypes.create_string_buffer(struct.pack("<I", 64), 64)  # MEMORYSTATUSEX
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(struct.unpack_from("<Q", status, 16)[0])
    free = re.findall(r"MemAvailable:\s+(\d+) kB", _read("/proc/meminfo"))
    limits = [int(text) for text in map(_read, _CONTAINER_LIMITS) if text.isdecimal()]
    return min([*(int(size) << 10 for size in free), *limits], default=None)


def _read(file: str) -> str:
    with contextlib.suppress(OSError):
        return Path(file).read_text(encoding="ascii").strip()
    return ""
