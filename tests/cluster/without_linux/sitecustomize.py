"""On PYTHONPATH, this hides from every process what Linux has and macOS lacks."""

import errno
import mmap
import multiprocessing
import os
import re
import resource
import select
import signal
import sys
import time

NAMES = {
    os: r"sched_[gs]et.*|pidfd_open|memfd_create|eventfd.*|pipe2|fdatasync|posix_f.*|.*xattr"
    r"|copy_file_range|splice|getrandom|waitid|O_(TMPFILE|DIRECT|PATH|NOATIME)",
    signal: r"sigwaitinfo|sigtimedwait|pidfd_send_signal|SIG(RT.*|PWR|POLL)",
    select: r"epoll",
    resource: r"prlimit",
    mmap: r"MAP_POPULATE|MADV_(HUGEPAGE|DONTFORK|REMOVE)",
    time: r"CLOCK_BOOTTIME|pthread_getcpuclockid",
}
FOLDERS = "/proc", "/sys", "/dev/shm"
SYMBOLS = {"prctl", "syscall", "sem_timedwait", "sem_clockwait", "sched_getcpu", "malloc_trim"}


def is_dolmpis_call():
    """Libraries have their own code for each system, and here they need Linux's."""
    frame = sys._getframe(2)
    while frame and (package := frame.f_globals.get("__name__", "").partition(".")[0]):
        if package not in sys.stdlib_module_names:
            return package == "dolmpi"
        frame = frame.f_back
    return False


def refuse(event, args):
    if event in ("open", "os.mkdir", "os.listdir", "os.scandir"):
        if str(args[0]).startswith(FOLDERS) and is_dolmpis_call():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), args[0])
    elif event == "ctypes.dlsym" and args[1] in SYMBOLS and is_dolmpis_call():
        raise AttributeError(f"symbol not found: {args[1]}")


for module, pattern in NAMES.items():
    for name in filter(re.compile(pattern).fullmatch, dir(module)):
        delattr(module, name)
multiprocessing.set_start_method("spawn")
sys.addaudithook(refuse)
