"""What this machine offers."""

import atexit
import ctypes
import gc
import os
import platform
import warnings


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Left alone it unmaps each activation, and every step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 1 << 28)
        libc.mallopt(trim_threshold, 2**31 - 1)


def own_process() -> None:
    """Set up a process that woodlight has to itself. The Python API never calls this."""
    keep_freed_memory()
    atexit.register(gc.freeze)  # The collector's last passes over torch's and MLflow's objects take a second or more.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")  # Images are worked on side by side already.
    warnings.filterwarnings("ignore", module="PIL")  # A damaged image gets an error of woodlight's own.
