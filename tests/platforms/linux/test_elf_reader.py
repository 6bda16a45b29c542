import random
import struct
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from helpers.cache import torch_cpu
from helpers.elf import compile_elf, library
from helpers.run import run
from nativefix._errors import BadFileError
from nativefix._platforms.registry import read_binary
from nativefix._support.source import open_source

TARGETS = {
    "x86_64": "x86_64-linux-gnu",
    "i686": "i686-linux-gnu",
    "aarch64": "aarch64-linux-gnu",
    "armv7l": "armv7-linux-gnueabihf",
    "ppc64": "powerpc64-linux-gnu",
    "ppc64le": "powerpc64le-linux-gnu",
    "riscv64": "riscv64-linux-gnu",
    "ppc-32be": "powerpc-linux-gnu",
}
USER = """
    int old(void);
    int optional(void) __attribute__((weak));
    int use(void) { return old() + optional(); }
"""


def build_pair(folder, *flags, **options):
    (folder / "map").write_text("V1 { global: old; }; V2 { global: recent; } V1;")
    source = "int old(void) { return 1; } int recent(void) { return 2; }"
    script = f"-Wl,--version-script={folder / 'map'}"
    base = library(folder / "libbase.so.1", source, script, *flags, **options)
    user = library(
        folder / "libuser.so", USER, *flags, links=[base], runpath="$ORIGIN:/x", **options
    )
    return base, user


def without_sections(file):
    data = bytearray(file.read_bytes())
    struct.pack_into("<Q", data, 0x28, 0)
    struct.pack_into("<HH", data, 0x3C, 0, 0)
    file.with_name("bare.so").write_bytes(data)
    return file.with_name("bare.so")


@pytest.mark.parametrize("machine", TARGETS)
def test_any_architecture_and_byte_order(tmp_path, machine):
    flags = (
        f"--target={TARGETS[machine]}",
        "-nostdlib",
        "-fuse-ld=lld",
        "-Wno-unused-command-line-argument",
    )
    flags += ("-mno-relax",) if machine == "riscv64" else ()
    base, user = map(read_binary, build_pair(tmp_path, *flags, compiler="clang"))
    assert (user.machine, user.soname, user.needed) == (machine, "libuser.so", ("libbase.so.1",))
    assert (user.rpath, user.runpath) == (None, ("$ORIGIN", "/x"))
    assert set(user.imports) == {
        ("old", "libbase.so.1", "V1", False),
        ("optional", None, None, True),
    }
    assert base.version_definitions == {"V1", "V2"}
    assert base.exports["recent"][0].version == "V2"


@pytest.mark.parametrize("style", ["gnu", "sysv"])
@pytest.mark.parametrize("visibility", ["default", "hidden"])
def test_symbols_need_no_section_table(tmp_path, style, visibility):
    file = library(
        tmp_path / "libx.so", USER, f"-Wl,--hash-style={style}", f"-fvisibility={visibility}"
    )
    whole, bare = read_binary(file), read_binary(without_sections(file))
    assert "old" in {symbol.name for symbol in bare.imports}
    assert (bare.imports, bare.exports) == (whole.imports, whole.exports)


def test_stack_tls_and_isa_level(tmp_path):
    tls = (
        '__thread char block[500] __attribute__((tls_model("%s"))); char *f(void) { return block; }'
    )
    marked = library(tmp_path / "a.so", tls % "initial-exec", "-Wl,-z,execstack,-z,x86-64-v3")
    plain = library(tmp_path / "b.so", tls % "global-dynamic")
    facts = [
        (x.executable_stack, x.static_tls, x.isa_level) for x in map(read_binary, (marked, plain))
    ]
    assert facts == [(True, 500, 3), (False, 0, 1)]


def test_programs_objects_and_debug_files_are_told_from_libraries(tmp_path):
    for flag in ("-pie", "-no-pie"):
        assert read_binary(compile_elf(tmp_path / "main", "int main() {}", flag)).is_program
    assert not read_binary(compile_elf(tmp_path / "x.o", "int x;", "-c")).loadable
    shared = library(tmp_path / "libx.so", "int x;", "-g")
    run("objcopy", "--only-keep-debug", shared, tmp_path / "x.debug", check=True)
    assert not read_binary(tmp_path / "x.debug").loadable
    assert read_binary(shared).loadable and not read_binary(shared).is_program


@pytest.mark.slow
@pytest.mark.parametrize("name", ["libc10.so", "libtorch_python.so"])
def test_agrees_with_pyelftools_on_torch(name):
    (file,) = torch_cpu().parents[1].glob(f"lib/*/site-packages/torch/lib/{name}")
    with file.open("rb") as stream:
        table = ELFFile(stream).get_section_by_name(".dynsym")
        symbols = [x for x in table.iter_symbols() if x["st_info"]["bind"] != "STB_LOCAL"]
    binary = read_binary(file)
    assert [x.name for x in binary.imports] == [
        x.name for x in symbols if x["st_shndx"] == "SHN_UNDEF"
    ]
    assert set(binary.exports) == {x.name for x in symbols if x["st_shndx"] != "SHN_UNDEF"}


def test_a_truncated_file_is_named_with_the_cause(tmp_path):
    file = library(tmp_path / "libx.so", USER)
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(BadFileError, match=r"libx\.so: truncated: it has 5000 bytes"):
        read_binary(file)


def test_mutants_give_a_result_or_our_own_error(tmp_path):
    rng = random.Random(1)
    seeds = [file.read_bytes() for file in build_pair(tmp_path, "-Wl,-z,noseparate-code", "-s")]
    seeds.append(without_sections(tmp_path / "libuser.so").read_bytes())
    outcomes = set()
    for _ in range(500):
        data = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 30)):
            at = rng.choice([rng.randrange(1400), rng.randrange(len(data))])
            data[at] = rng.choice([0, 1, 0x7F, 0xFF, rng.randrange(256)])
        (tmp_path / "mutant").write_bytes(data)
        try:
            binary = read_binary(tmp_path / "mutant")
            for table in ("imports", "exports", "version_needs", "gpu", "isa_level", "libc"):
                getattr(binary, table)
            with open_source(binary.file) as source:
                binary._tables.look_up(source, ["absent", *binary.exports], {})
            outcomes.add("read")
        except BadFileError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_the_hash_table_answers_as_the_symbol_table_does():
    libc = next(x for x in Path("/proc/self/maps").read_text().split() if x.endswith("/libc.so.6"))
    binary = read_binary(Path(libc))
    with open_source(binary.file) as source:
        names = [*binary.exports, "absent", binary.imports[0].name]
        found = binary._tables.look_up(source, names, binary._definitions)
    assert {x: set(found[x]) for x in found} == {x: set(y) for x, y in binary.exports.items()}


def test_long_names_are_found_without_reading_every_symbol(tmp_path):
    names = [f"f{'x' * length}" for length in (254, 255, 256, 511, 512, 9000)]
    source = "".join(f"int {name};" for name in names)
    binary = read_binary(library(tmp_path / "liblong.so", source))
    for _ in range(2):
        assert set(binary.exports_for([*names[:2], "absent"])) == set(names[:2])
    assert set(binary.exports_for(names[2:])) == set(names[2:])
    assert "exports" not in vars(binary)
