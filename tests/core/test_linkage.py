"""The small reader, on files that are damaged or stripped."""

import struct

import pefile

from helpers import elf, pe
from helpers.models import opener
from nativefix._core.linkage import needs_only, read_linkage


def test_a_dll_whose_imported_names_are_damaged_opens_nothing(tmp_path):
    source = '#include <windows.h>\nvoid *f(void) { return LoadLibraryA("cublas64_12.dll"); }'
    file = pe.library(tmp_path / "opener.dll", source)
    assert read_linkage(str(file)).calls_loader()
    data = bytearray(file.read_bytes())
    image = pefile.PE(data=bytes(data))
    for table in image.DIRECTORY_ENTRY_IMPORT:
        first_name = image.get_offset_from_rva(table.struct.OriginalFirstThunk)
        struct.pack_into("<Q", data, first_name, 0x7FFF0000)
    file.write_bytes(data)
    assert not read_linkage(str(file)).calls_loader()


def test_a_library_without_sections_is_read_and_one_cut_short_is_not(tmp_path):
    helper = elf.library(tmp_path / "libhelper.so")
    file = elf.library(tmp_path / "libuser.so", links=[helper], runpath="/x")
    data = bytearray(file.read_bytes())
    file.write_bytes(data[:-1])
    assert read_linkage(str(file)) is None
    struct.pack_into("=Q", data, 40, 0)
    struct.pack_into("=HH", data, 60, 0, 0)
    file.write_bytes(data)
    binary = read_linkage(str(file))
    assert (binary.needed[0], binary.search_paths.runpath) == (helper.name, ("/x",))


def test_the_glance_vouches_only_for_what_it_can_read_whole(tmp_path):
    helper = elf.library(tmp_path / "libhelper.so")
    file = elf.library(tmp_path / "libuser.so", links=[helper])
    known = {"libc.so.6", helper.name}
    assert needs_only(str(file), known)
    assert not needs_only(str(file), known - {helper.name})
    assert not needs_only(str(opener(tmp_path / "libopener.so", "use", "libx.so")), known)
    many = "".join(f"int a_rather_long_name_number_{n};" for n in range(3000))
    assert not needs_only(str(elf.library(tmp_path / "libmany.so", many)), known)
    for content in (b"", b"MZ", file.read_bytes()[:2000]):
        file.write_bytes(content)
        assert not needs_only(str(file), known)
    assert not any(needs_only(str(path), known) for path in (tmp_path, tmp_path / "absent"))
