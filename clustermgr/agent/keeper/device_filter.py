"""Denying devices under cgroup v2, which has no file for it and takes a BPF program instead."""

import ctypes
import errno
import os
import struct
from collections.abc import Sequence
from pathlib import Path

Device = tuple[int, int]  # a character device's major and minor

_SYSCALLS = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_DEVICE, _ATTACH_DEVICE = 15, 6
_ALLOW_MULTI = 2  # systemd's own filters, above ours, go on holding
_CHARACTER = 2
_LOAD_WORD, _AND, _SET, _SKIP_IF, _SKIP_UNLESS, _EXIT = 0x61, 0x57, 0xB7, 0x15, 0x55, 0x95
_RESULT, _REQUEST, _KIND, _MAJOR, _MINOR = range(5)  # registers

_libc = ctypes.CDLL(None, use_errno=True)


def deny(cgroup: Path, devices: Sequence[Device]) -> None:
    """Raises OSError. The filter goes when the cgroup does."""
    steps = _steps(devices)
    code, licence = ctypes.create_string_buffer(b"".join(steps)), ctypes.create_string_buffer(1)
    addresses = map(ctypes.addressof, (code, licence))
    program = _bpf(_PROG_LOAD, struct.pack("=IIQQ", _PROG_TYPE_DEVICE, len(steps), *addresses))
    try:
        folder = os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _bpf(_PROG_ATTACH, struct.pack("=IIII", folder, program, _ATTACH_DEVICE, _ALLOW_MULTI))
        finally:
            os.close(folder)
    finally:
        os.close(program)


def _steps(devices: Sequence[Device]) -> list[bytes]:
    """The kernel asks with three words: the kind of device and of access, the major, the minor."""
    steps = [
        _step(_LOAD_WORD, _KIND, source=_REQUEST, offset=0),
        _step(_AND, _KIND, value=0xFFFF),
        _step(_LOAD_WORD, _MAJOR, source=_REQUEST, offset=4),
        _step(_LOAD_WORD, _MINOR, source=_REQUEST, offset=8),
        _step(_SET, _RESULT, value=0),
        _step(_SKIP_UNLESS, _KIND, value=_CHARACTER, offset=2 * len(devices)),
    ]
    for done, (major, minor) in enumerate(devices, start=1):
        to_the_exit = 2 * (len(devices) - done) + 1
        steps.append(_step(_SKIP_UNLESS, _MAJOR, value=major, offset=1))
        steps.append(_step(_SKIP_IF, _MINOR, value=minor, offset=to_the_exit))
    return [*steps, _step(_SET, _RESULT, value=1), _step(_EXIT, 0)]


def _step(code: int, register: int, *, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
    return struct.pack("<BBhi", code, source << 4 | register, offset, value)


def _bpf(command: int, attributes: bytes) -> int:
    if (number := _SYSCALLS.get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, "devices cannot be denied on this processor")
    result: int = _libc.syscall(number, command, attributes, len(attributes))
    if result < 0:
        raise OSError(code := ctypes.get_errno(), f"cannot deny devices: {os.strerror(code)}")
    return result
