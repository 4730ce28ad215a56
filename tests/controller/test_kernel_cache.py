"""Whatever is wrong with the cache, a kernel gives the answer of today's source."""

import errno
import importlib
import sys

import pytest
from numba.core.caching import IndexDataCacheFile

from epochq.controller import kernel_cache

FILES = {
    "gains": "GAIN = {gain}\n",
    "inner": "from epochq.controller.jit import kernel\n@kernel\ndef inner(x): return x + {offset}\n",
    "outer": "from epochq.controller.jit import kernel\nfrom gains import GAIN\nfrom inner import inner\n"
    "@kernel\ndef outer(x): return GAIN * inner(x) + {last}\n",
}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "_ROOT", tmp_path / "cache")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    kernel_cache._warn_once.cache_clear()
    return tmp_path / "cache"


def answer(cache, x=1, gain=2, offset=1, last=0):
    """As a new process would give it: the result, and whether it came from the cache."""
    kernel_cache._source.cache_clear()
    for name, text in FILES.items():
        (cache.parent / f"{name}.py").write_text(text.format(gain=gain, offset=offset, last=last))
    importlib.invalidate_caches()
    outer = importlib.import_module("outer").outer
    result = outer(x)
    for name in FILES:
        del sys.modules[name]
    return result, bool(outer.stats.cache_hits)


def test_a_change_to_a_kernel_its_callee_or_a_constant_is_a_miss(cache):
    assert [answer(cache), answer(cache)] == [(4, False), (4, True)]
    assert answer(cache, last=1) == (5, False)
    assert answer(cache, offset=2) == (6, False)
    assert answer(cache, gain=4) == (8, False)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc", "checksum"])
def test_a_damaged_file_is_a_miss_and_is_mended(cache, pattern):
    answer(cache)
    for damage in (lambda data: b"", lambda data: data[:-9], lambda data: data[:-20] + b"\0" + data[-19:-1]):
        for file in cache.rglob(pattern):
            file.write_bytes(damage(file.read_bytes()))
        assert [answer(cache), answer(cache)] == [(4, False), (4, True)]


def test_a_full_disk_leaves_no_old_code_in_use(cache, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    answer(cache)
    with monkeypatch.context() as patched:
        patched.setattr(IndexDataCacheFile, "_save_data", full)
        assert answer(cache, last=1) == (5, False)
    assert caplog.text.count("No space left") == 1
    assert [answer(cache, last=1), answer(cache, last=1)] == [(5, False), (5, True)]


def test_a_cache_that_cannot_be_made_is_a_miss(cache):
    cache.write_text("a file is in the way")
    assert [answer(cache), answer(cache)] == [(4, False)] * 2


def test_signatures_share_no_file_for_two_processes_to_race_over(cache):
    assert [answer(cache, 1), answer(cache, 0.25)] == [(4, False), (2.5, False)]
    first, second = cache.glob("outer-*/*/*.nbc")
    assert first.parent != second.parent
    first.write_bytes(second.read_bytes())
    assert [answer(cache, 1)[0], answer(cache, 0.25)[0]] == [4, 2.5]
