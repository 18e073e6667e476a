"""Writing a file whole or not at all."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_MOST_NAME_CHARACTERS = 100  # of the target's name in its draft's; most file systems allow a name 255 bytes


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a draft beside `path`, which takes that name only once it is complete."""
    given = Path(path).expanduser()
    if given.exists() and not given.is_file():  # A pipe or a device cannot be replaced.
        with given.open("wb") as file:
            yield file
        return
    target = given.resolve()
    draft = target.with_name(f".{target.name[:_MOST_NAME_CHARACTERS]}.{secrets.token_hex(4)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        _replace(draft, target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    finally:
        _discard(draft)


def _replace(draft: Path, target: Path) -> None:
    try:
        draft.replace(target)
    except PermissionError as error:  # Windows refuses while the target is open, as it often is in Excel.
        error.strerror = f"{error.strerror} (is it read-only, or open in another program?)"
        raise


def _discard(draft: Path) -> None:
    with suppress(OSError):
        draft.chmod(stat.S_IWRITE)  # It has the target's mode, and Windows deletes no read-only file.
    draft.unlink(missing_ok=True)
