"""The installed package claims the name `epochq`, and no other."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.parts import ROOT

FOLDERS = ("controller", "drivers", "plants")


def test_a_users_own_modules_do_not_break_ours(tmp_path):
    for name in FOLDERS:
        (tmp_path / f"{name}.py").write_text("MINE = True\n")
    script = tmp_path / "script.py"
    script.write_text(
        "import epochq\nprint(len(epochq.train('maze', 2).episodes))\n"
        "import controller, drivers, plants\nprint(controller.MINE, drivers.MINE, plants.MINE)\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "2\nTrue True True\n"


@pytest.mark.parametrize("links", [True, False], ids=["posix", "git-on-windows"])
def test_the_wheel_holds_every_file_under_one_name(tmp_path, links):
    source = tmp_path / "source"
    for name in ("epochq", *FOLDERS):
        shutil.copytree(ROOT / name, source / name, True, shutil.ignore_patterns("__pycache__"))
    wanted = {
        f"epochq/{path.relative_to(source).as_posix().removeprefix('epochq/')}"
        for path in source.rglob("*")
        if path.is_file()
    }
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    for name in () if links else FOLDERS:
        (source / "epochq" / name).unlink()
        (source / "epochq" / name).write_text(f"../{name}")
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert {name for name in names if ".dist-info/" not in name} == wanted
