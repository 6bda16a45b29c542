"""The names of libraries among a binary's strings."""

from helpers import elf
from nativefix._core.linkage import read_linkage
from nativefix._core.opened import _WINDOW, names_in


def test_a_name_is_found_wherever_the_search_pauses(tmp_path):
    """Each dot starts a stretch of the search, and the names lie on all sides of its end."""
    names = [f"lib{gap}.so.12" for gap in range(_WINDOW - 24, _WINDOW + 4)]
    text = "".join(f'"." "{" " * int(x[3:7])}" "{x}\\0" "{" " * 2 * _WINDOW}"\n' for x in names)
    file = elf.library(tmp_path / "libmany.so", f"const char names[] = {text};")
    assert names_in(read_linkage(str(file))) == names
