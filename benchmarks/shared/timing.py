"""Time, memory, and the machine that gave them."""

import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

from benchmarks.shared.figures import REPOSITORY
from openset import __version__

T = TypeVar("T")


def timed(work: Callable[..., T], *arguments: object, **options: object) -> tuple[T, float]:
    start = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - start


def python(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a new Python process. For Linux."""
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=REPOSITORY) as process:
        # The peak that `wait4` reports starts from that of this process.
        while process.poll() is None:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = int(found[1]) if found else peak
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak * 1024 / 1e9


def machine() -> str:
    cpu_info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"model name\s*: (.*)", cpu_info)
    parts = [
        (name[1] if name else platform.machine()) + " with bfloat16" * ("avx512_bf16" in cpu_info),
        f"{torch.get_num_threads()} thread" + "s" * (torch.get_num_threads() > 1),
        *([torch.cuda.get_device_name()] if torch.cuda.is_available() else []),
        f"torch {torch.__version__.partition('+')[0]}",
    ]
    return ", ".join(parts)


def code_version() -> str:
    is_ahead = "## Unreleased" in (REPOSITORY / "CHANGELOG.md").read_text("utf-8")
    return f"{'after' if is_ahead else 'release'} {__version__}"
