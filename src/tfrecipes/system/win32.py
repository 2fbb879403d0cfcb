"""The calls into Windows that Python's library lacks. The names are those of Microsoft's docs."""

from __future__ import annotations

import ctypes
import msvcrt
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_size_t, c_uint64, sizeof
from ctypes.wintypes import DWORD, HANDLE, LONG
from typing import Any

assert sys.platform == "win32"

CREATE_SUSPENDED = 0x4
_JOB_OBJECT_EXTENDED_LIMIT_INFORMATION = 9
_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE = 0x2000
_PROCESS_TERMINATE = 0x1
_PROCESS_SET_QUOTA = 0x100
_THREAD_SUSPEND_RESUME = 0x2
_TH32CS_SNAPTHREAD = 0x4
_LOCKFILE_FAIL_IMMEDIATELY = 0x1
_LOCKFILE_EXCLUSIVE_LOCK = 0x2
_ERROR_LOCK_VIOLATION = 33
_INVALID_HANDLE_VALUE = HANDLE(-1).value

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)


class _JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with its two inner structures written out."""

    _fields_ = (
        ("UserTimeLimits", c_uint64 * 2),
        ("LimitFlags", DWORD),
        ("WorkingSetSizes", c_size_t * 2),
        ("ActiveProcessLimit", DWORD),
        ("Affinity", c_size_t),
        ("Classes", DWORD * 2),
        ("IoInfo", c_uint64 * 6),
        ("Memory", c_size_t * 4),
    )


class _ThreadEntry(ctypes.Structure):
    """THREADENTRY32."""

    _fields_ = (
        ("dwSize", DWORD),
        ("cntUsage", DWORD),
        ("th32ThreadID", DWORD),
        ("th32OwnerProcessID", DWORD),
        ("Priorities", LONG * 2),
        ("dwFlags", DWORD),
    )


class _MemoryStatus(ctypes.Structure):
    """MEMORYSTATUSEX."""

    _fields_ = (
        ("dwLength", DWORD),
        ("dwMemoryLoad", DWORD),
        ("ullTotalPhys", c_uint64),
        ("Others", c_uint64 * 6),
    )


def _check(succeeded: object) -> None:
    if not succeeded:
        raise ctypes.WinError(ctypes.get_last_error())


@contextmanager
def _handle(function: Any, *arguments: object) -> Iterator[HANDLE]:
    """Call a function that returns a handle, and close that at the end of the block."""
    function.restype = HANDLE
    value = function(*arguments)
    _check(value not in (None, _INVALID_HANDLE_VALUE))
    try:
        yield HANDLE(value)
    finally:
        _kernel32.CloseHandle(HANDLE(value))


@contextmanager
def job_of(pid: int) -> Iterator[None]:
    """Put a suspended process into a job, and let it run.

    Windows ends every process of the job when its handle closes: after the block, or if we die.
    """
    with _handle(_kernel32.CreateJobObjectW, None, None) as job:
        limits = _JobLimits(LimitFlags=_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)
        kind = _JOB_OBJECT_EXTENDED_LIMIT_INFORMATION
        _check(_kernel32.SetInformationJobObject(job, kind, byref(limits), sizeof(limits)))
        rights = _PROCESS_SET_QUOTA | _PROCESS_TERMINATE
        with _handle(_kernel32.OpenProcess, rights, False, pid) as process:
            _check(_kernel32.AssignProcessToJobObject(job, process))
        for number in _threads_of(pid):
            with _handle(_kernel32.OpenThread, _THREAD_SUSPEND_RESUME, False, number) as thread:
                _check(_kernel32.ResumeThread(thread) != -1)
        yield


def _threads_of(pid: int) -> list[int]:
    """`subprocess` does not keep the handle of the thread that it starts."""
    entry = _ThreadEntry(dwSize=sizeof(_ThreadEntry))
    found = []
    with _handle(_kernel32.CreateToolhelp32Snapshot, _TH32CS_SNAPTHREAD, 0) as snapshot:
        has_one = _kernel32.Thread32First(snapshot, byref(entry))
        while has_one:
            if entry.th32OwnerProcessID == pid:
                found.append(entry.th32ThreadID)
            has_one = _kernel32.Thread32Next(snapshot, byref(entry))
    return found


def would_not_block(descriptor: int) -> bool:
    """Return whether a pipe has data, or has ended."""
    pipe = HANDLE(msvcrt.get_osfhandle(descriptor))
    waiting = DWORD()
    is_open = _kernel32.PeekNamedPipe(pipe, None, 0, None, byref(waiting), None)
    return not is_open or waiting.value > 0


def try_lock(descriptor: int, *, shared: bool) -> bool:
    """Lock a byte beyond a file's end, so that the file can still be read."""
    flags = _LOCKFILE_FAIL_IMMEDIATELY | (0 if shared else _LOCKFILE_EXCLUSIVE_LOCK)
    overlapped = (c_uint64 * 4)(0, 0, 1 << 40, 0)  # The third field is the offset.
    file = HANDLE(msvcrt.get_osfhandle(descriptor))
    is_ours = bool(_kernel32.LockFileEx(file, flags, 0, 1, 0, byref(overlapped)))
    _check(is_ours or ctypes.get_last_error() == _ERROR_LOCK_VIOLATION)
    return is_ours


def memory_bytes() -> int:
    status = _MemoryStatus(dwLength=sizeof(_MemoryStatus))
    _check(_kernel32.GlobalMemoryStatusEx(byref(status)))
    return int(status.ullTotalPhys)
