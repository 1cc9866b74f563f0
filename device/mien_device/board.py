"""The machine's name, temperature and throttling state, and the peak memory of this process."""

import platform
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path("/")

_FIRMWARE_FLAGS = ("undervoltage", "frequency capped", "throttled", "soft temperature limit")


def read_name() -> str:
    processor = re.search(r"model name\s*: (.+)", _read_text("proc/cpuinfo"))
    return _read_text("proc/device-tree/model") or (processor[1] if processor else platform.machine())


def read_temperature_c() -> float | None:
    millidegrees = _read_text("sys/class/thermal/thermal_zone0/temp")
    return int(millidegrees) / 1000 if millidegrees else None


def read_throttling_flags() -> list[str] | None:
    """Return a Pi's current and past throttling causes, or None if the machine does not report them."""
    try:
        output = subprocess.run(
            ["vcgencmd", "get_throttled"], capture_output=True, text=True, timeout=2
        ).stdout
        bits = int(output.partition("=")[2], 16)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        alarms = [
            _read_text(monitor / "in0_lcrit_alarm")
            for monitor in ROOT.glob("sys/class/hwmon/*")
            if _read_text(monitor / "name") == "rpi_volt"
        ]
        return ["undervoltage"] if "1" in alarms else None
    active_flags = [flag for bit, flag in enumerate(_FIRMWARE_FLAGS) if bits >> bit & 1]
    return active_flags + [
        f"{flag} earlier"
        for bit, flag in enumerate(_FIRMWARE_FLAGS, 16)
        if bits >> bit & 1 and flag not in active_flags
    ]


def read_peak_memory_mb() -> float | None:
    """Linux's own count is preferred, since `getrusage` starts from the peak of the parent process."""
    if peak := re.search(r"VmHWM:\s*(\d+) kB", _read_text("proc/self/status")):
        return int(peak[1]) * 1024 / 1e6
    if sys.platform != "darwin":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _read_text(path: str | Path) -> str:
    try:
        return (ROOT / path).read_text().strip("\0\n")
    except OSError:
        return ""
