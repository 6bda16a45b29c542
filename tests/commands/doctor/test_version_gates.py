"""Packages that look at torch's version before they load their binaries, beside fresh processes."""

import pytest

from helpers.cures import break_and_cure
from helpers.elf import library
from helpers.environments import compose
from helpers.run import codes, nativefix_json
from helpers.site import Site

pytestmark = pytest.mark.slow

START = """\
import ctypes, os, warnings, torch
from torch.version import __version__ as plain
torch.__version__, __version__ = plain + "+cu130", "1.0"
def parse(text): return tuple(map(int, text.partition("+")[0].split(".")))
def load(): ctypes.CDLL(__path__[0] + "/libops.so")
def no(): return False
def yes(): return True
now = parse(torch.__version__)
"""
GATE = "if {}:\n load()\nelse:\n warnings.warn('skipped')"
TABLE = """\
fits = False
for own, wanted in [(parse("0.9"), parse("2.14.1")), (parse("1.0"), parse("%s"))]:
    if own == parse(__version__) and wanted == now:
        fits = True
        break
"""


@pytest.mark.parametrize(
    ("code", "is_skipped"),
    [
        (GATE.format("now < (2, 14, 1)"), True),
        (GATE.format("now >= parse('2.11')"), False),
        (GATE.format("now >= (2, 15)"), True),
        (GATE.format("torch.__version__.startswith('2.14.0')"), True),
        (GATE.format("not str(torch.__version__) >= '2.9'"), False),
        (GATE.format("now in [parse('2.14.0'), parse('2.13.0')]"), True),
        (TABLE % "2.14.0" + GATE.format("fits"), True),
        (TABLE % "2.14.1" + GATE.format("fits"), False),
        ("if os.getenv('FORCE'):\n now = (2, 14, 0)\n" + GATE.format("now < (2, 14, 1)"), True),
        (GATE.format("now < (2, 14, 1) or yes()"), False),
        (GATE.format("now < (2, 14, 1) or '+git' not in __version__"), False),
        (GATE.format("now < (2, 14, 1)") + "\n if yes():\n  load()", False),
        (GATE.format("now < (2, 14, 1)") + "\nload()", False),
        ("from . import ext\n" + GATE.format("now < (2, 14, 1)"), False),
        ("now, _ = (2, 14, 0), no()\n" + GATE.format("now < (2, 14, 1)"), False),
        (GATE.format("yes()"), False),
    ],
)
def test_a_gate_is_judged_as_the_import_runs_it(tmp_path, code, is_skipped):
    site = Site(tmp_path)
    core = site.torch(c10="int _ZN3c103newEv() { return 1; }")
    source = "int _ZN3c103newEv(); int f() { return _ZN3c103newEv(); }"
    library(site.folder / "demo/libops.so", source, links=[core])
    site.write("demo/__init__.py", START + code)
    site.package(init=START + code) if "ext" in code.split() else site.record_package()
    real = site.run("import demo; print('/demo/' in open('/proc/self/maps').read())")
    assert real.stdout == f"{not is_skipped}\n", real.stderr
    assert codes(site.nativefix("doctor")[1]) == ["torch-version-mismatch"] * is_skipped


def test_torchao_tells_the_patch_releases_of_torch_apart(tmp_path):
    (change,) = break_and_cure(["torchao"], "uv", tmp_path)["changes"]
    assert (change["name"], change["new"]) == ("torchao", "0.15.0")


def test_a_gate_that_keeps_out_a_build_for_another_torch_is_no_second_fault(tmp_path):
    python = compose(tmp_path, "cu12", "torchao==0.13.0")
    _, report = nativefix_json("doctor", "--python", python)
    assert codes(report).count("torch-version-mismatch") == 1


def test_the_torch_that_is_advised_passes_the_gate(tmp_path):
    """Its symbols fit 2.9.1 too."""
    python = compose(tmp_path, "cu13", "torchao==0.14.1")
    _, report = nativefix_json("doctor", "--python", python)
    assert "torch==2.9.0" in report["findings"][0]["remedy"]
