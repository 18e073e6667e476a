"""Where Windows differs, with its behaviour played by mocks."""

import errno
import os
import stat
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from xkmeans._cli import main
from xkmeans._core.files import whole_file
from xkmeans._data import budget


def test_the_default_budget_is_a_quarter_of_the_real_memory(monkeypatch):
    psutil = SimpleNamespace(virtual_memory=lambda: SimpleNamespace(total=64 << 30))
    monkeypatch.setitem(sys.modules, "psutil", psutil)
    monkeypatch.setattr(budget, "sys", SimpleNamespace(platform="win32"))
    assert budget.memory_budget(None) == 16 << 30


def test_a_target_that_cannot_be_replaced_is_named_and_no_draft_is_left(tmp_path, monkeypatch):
    def replace(draft, target):
        raise PermissionError(errno.EACCES, "Access is denied", str(draft))

    def unlink(path, missing_ok):
        if not path.stat().st_mode & stat.S_IWRITE:
            raise PermissionError(errno.EACCES, "Access is denied", str(path))
        os.unlink(path)

    target = tmp_path / "out.csv"
    target.write_text("kept")
    target.chmod(stat.S_IREAD)
    monkeypatch.setattr(Path, "replace", replace)
    monkeypatch.setattr(Path, "unlink", unlink)
    with pytest.raises(PermissionError, match=r"open in another program.*out\.csv'$"), whole_file(target) as file:
        file.write(b"new")
    assert (list(tmp_path.iterdir()), target.read_text()) == ([target], "kept")


@pytest.mark.parametrize(
    ("platform", "filename", "status"), [("win32", None, 141), ("win32", "a?.csv", 1), ("linux", None, 1)]
)
def test_a_closed_pipe_ends_the_command_quietly(tmp_path, monkeypatch, capsys, platform, filename, status):
    def run(argv):
        raise OSError(errno.EINVAL, "Invalid argument", filename)

    with (tmp_path / "stdout").open("w") as stdout:
        monkeypatch.setattr(main, "sys", SimpleNamespace(platform=platform, stdout=stdout, stderr=sys.stderr))
        monkeypatch.setattr(main, "_run", run)
        assert main.main([]) == status
    assert ("Invalid argument" in capsys.readouterr().err) == (status == 1)
