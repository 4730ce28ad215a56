"""Finding the real parts that tests run against."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def require(program):
    """The path of `program`. Without it the test is skipped, except in CI, where it fails."""
    folders = [os.environ["PATH"], "/usr/sbin", str(ROOT / ".tools/bin")]
    found = shutil.which(program, path=os.pathsep.join(folders))
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
    return found
