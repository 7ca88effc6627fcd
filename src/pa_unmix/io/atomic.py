"""Files and folders that appear whole or not at all."""

import errno
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pa_unmix.errors import InputError
from pa_unmix.io.paths import PathLike, as_paths

_WAITS_SECONDS = (0.05, 0.2, 0.5, 1.0)


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Give a scratch path with the same name, and move what was written there to ``path``.

    If the block fails, whatever was at ``path`` stays. Missing parent folders are made.
    """
    target = as_paths(path)[0].resolve()
    # Short, as paths on Windows end at 260 characters. Not mkdtemp: there, files would keep that
    # folder's private permissions.
    mark = f".{zlib.crc32(target.name.encode(errors='replace')):08x}"
    scratch = target.with_name(f"{mark}-{secrets.token_hex(2)}.partial")
    try:
        scratch.mkdir(parents=True)
    except OSError as error:
        raise _cannot_write(target, error) from error
    try:
        written = scratch / target.name
        yield written
        _replace(written, target, scratch / ".earlier")
    except OSError as error:
        if error.errno == errno.ENOSPC:
            message = f"The disk is full, so {target} was not written. Make room."
            raise InputError(message) from error
        if scratch.name in str(error):
            raise _cannot_write(target, error) from error
        raise
    finally:
        _remove(scratch)
    for left_by_a_kill in target.parent.glob(f"{mark}-????.*"):
        _remove(left_by_a_kill)


def _replace(written: Path, target: Path, aside: Path) -> None:
    try:
        if written.is_dir() and target.is_dir():  # no system replaces a folder that has content
            _move(target, aside)
        _move(written, target)
    finally:
        if aside.exists() and not target.exists():
            _move(aside, target)


def _move(path: Path, target: Path) -> None:
    """Windows refuses while a virus scanner, or a viewer that shows it, has a file open."""
    for seconds in _WAITS_SECONDS:
        with suppress(PermissionError):
            path.replace(target)
            return
        time.sleep(seconds)
    path.replace(target)


def _remove(scratch: Path) -> None:
    # Tasks that still run after an error cannot add files to a folder that has moved.
    with suppress(OSError):
        scratch = scratch.rename(scratch.with_suffix(".removed"))
    shutil.rmtree(scratch, ignore_errors=True)


def _cannot_write(target: Path, error: OSError) -> InputError:
    return InputError(
        f"Cannot write {target} ({error.strerror}). Close it in other programs, "
        "or choose another place or a shorter path."
    )
