"""The orders as such. tests/platforms and tests/runtime hold them against the real loaders."""

import pytest

from nativefix._core.dll_search import LoadFlags, dll_key, windows_order
from nativefix._core.elf_search import SearchPaths, expand_tokens, glibc_order, musl_order
from nativefix._core.glibc_host import GlibcHost
from nativefix._core.search import Rule

PROGRAM = SearchPaths("python", "/env/bin", rpath=["$ORIGIN/../lib"])


def no_host():
    pytest.fail("asking the loader starts a process")


def test_glibc_puts_inherited_rpaths_before_the_variable_and_a_runpath_after_it():
    plain, modern = SearchPaths("a", "/a"), SearchPaths("b", "/b", ["/ignored"], ["${ORIGIN}"])
    assert list(glibc_order([plain, modern, PROGRAM], "/x;:$ORIGIN", no_host)) == [
        ("/env/bin/../lib", Rule.RPATH.value, "python"),
        *((folder, Rule.LD_LIBRARY_PATH.value, "") for folder in ("/x", "", "/env/bin")),
    ]
    assert [each.folder for each in glibc_order([modern, PROGRAM], "/x", no_host)] == ["/x", "/b"]


def test_glibc_expands_whole_tokens_only():
    host = GlibcHost(lib="lib64", platform="haswell")
    text = "$ORIGIN/$LIB/${PLATFORM}/$ORIGINAL"
    assert expand_tokens(text, "/\\1", lambda: host) == "/\\1/lib64/haswell/$ORIGINAL"


def test_musl_puts_the_variable_first_and_drops_a_list_with_another_token():
    chain = [
        SearchPaths("a", "/a", None, ["/y", "$LIB"]),
        SearchPaths("b", "/b", None, ["$ORIGIN"]),
    ]
    assert list(musl_order(chain, "/x::")) == [
        ("/x", Rule.LD_LIBRARY_PATH.value, ""),
        ("/b", Rule.RUNPATH.value, "b"),
    ]


def test_only_the_classic_search_of_windows_reads_path():
    assert windows_order(LoadFlags.CLASSIC)[-1] is Rule.PATH
    default_dirs = [Rule.PROGRAM_FOLDER, Rule.ADDED_FOLDER, Rule.SYSTEM]
    assert windows_order(LoadFlags.from_flags(0x1000)) == default_dirs
    assert windows_order(LoadFlags.PYTHON) == [Rule.DLL_FOLDER, *default_dirs]
    assert dll_key("C10") == dll_key("c10.DLL") != dll_key("c10.")
