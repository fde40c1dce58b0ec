"""Atomic file replacement: an interruption leaves the earlier version intact.

Symbolic links are followed, and a replaced file keeps its permissions.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from csilink.errors import CsilinkError, InvalidInputError


def check_writable(path: Path | str) -> None:
    """Raise `InvalidInputError` unless a file or a directory can be saved at `path`."""
    target = _resolve_target(Path(path))
    if target.exists() and not os.access(target, os.W_OK):
        raise InvalidInputError(f"cannot write {path}: it is read-only")
    directory = (
        target if target.is_dir() else next(parent for parent in target.parents if parent.exists())
    )
    probe = _make_temporary_name(directory)
    try:
        probe.mkdir()
        probe.rmdir()
    except OSError as error:
        raise InvalidInputError(f"cannot write {path} in {directory}: {error.strerror}") from error


@contextmanager
def reserve_temporary_path(path: Path | str) -> Iterator[Path]:
    """Yield a temporary path with the name of `path`, and its target's file system and mode."""
    path = Path(path)
    target = _resolve_target(path)
    if target.is_dir():
        raise InvalidInputError(f"cannot write {path}: it is a directory")
    # Not from `tempfile`: on Windows, the file would inherit that directory's owner-only ACL.
    directory = _make_temporary_name(target.parent)
    temporary_path = directory / path.name
    try:
        directory.mkdir(parents=True)
        if target.exists():
            _create_with_permissions(temporary_path, source=target)
        yield temporary_path
    except OSError as error:
        if isinstance(error, CsilinkError):
            raise
        raise OSError(f"cannot write {path}; {_suggest_cause(error)} {error}") from error
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def replace_atomically(path: Path | str) -> Iterator[Path]:
    """Yield a temporary path that replaces the target of `path` once the block succeeds."""
    target = Path(path).resolve()
    with reserve_temporary_path(path) as temporary_path:
        yield temporary_path
        temporary_path.replace(target)


def _resolve_target(path: Path) -> Path:
    """Follow symbolic links, and reject a target that a rename would destroy."""
    target = path.resolve()
    if target.is_symlink():
        raise InvalidInputError(f"cannot write {path}: its symbolic links form a loop")
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InvalidInputError(f"cannot write {path}: it is a device, a pipe or a socket")
    return target


def _create_with_permissions(path: Path, source: Path) -> None:
    """Create an empty file with the mode, ACL, group and owner of `source`, where permitted."""
    status = source.stat()
    path.touch(stat.S_IMODE(status.st_mode))
    with suppress(PermissionError):  # Some network file systems have no modes.
        shutil.copystat(source, path)
    if os.name == "posix":
        with suppress(OSError):  # Any member may set the group, but only root the owner.
            os.chown(path, -1, status.st_gid)
            os.chown(path, status.st_uid, -1)


def _suggest_cause(error: OSError) -> str:
    if isinstance(error, PermissionError):
        return "is it open in another program, or read-only?"
    if isinstance(error, NotADirectoryError | FileExistsError):
        return "is one of its parent directories a file?"
    return "is the disk full?"


def _make_temporary_name(directory: Path) -> Path:
    return directory / f".csilink-{os.urandom(6).hex()}"
