"""Packages that import another which is not installed, beside fresh processes."""

import shutil
import zipfile

import pytest

from helpers.cache import download, pip, site_packages
from helpers.environments import add, compose
from helpers.run import codes, nativefix_json, run, run_python
from helpers.site import Site

pytestmark = pytest.mark.slow

RAISES = "try:\n import gone\nexcept ImportError:\n raise RuntimeError('install it')"


@pytest.fixture
def site(tmp_path):
    python = compose(tmp_path / "env", "empty")
    return Site(site_packages(python), python)


@pytest.mark.parametrize(
    ("code", "fails"),
    [
        ("import gone", True),
        ("import os, gone.part as part", True),
        ("from gone import *", True),
        ("from . import part", True),
        ("from .part import (\n    x,\n)", True),
        ("from demo import (  # Both.\n    ext as _ext,\n    part,\n)", True),
        ("from space import gone", True),
        ("import space.gone", True),
        (RAISES, True),
        ("def start():\n import gone\nstart()", True),
        ("from space import here", False),
        ("from space import *", False),
        ("from . import twin", False),
        ("from .single import part\nfrom demo import part", False),
        ("import single, json, sys, __future__", False),
        ("try:\n import gone\nexcept ImportError:\n pass", False),
        ("try:\n from . import part\nexcept ImportError:\n pass", False),
        ("def start():\n try:\n  import gone\n except ImportError:\n  if True:\n   return\n"
         "  raise\nstart()", False),
        ("def start():\n if True:\n  return\n import gone\nstart()", False),
        ("def start():\n import gone\n yield\nstart()", False),
        ("def later():\n import gone", False),
        ("TYPE_CHECKING = False\nif TYPE_CHECKING:\n import gone", False),
        ('"""\nimport gone\nfrom . import part\n"""', False),
        ("import sys\nsys.modules['gone'] = sys\nimport gone", False),
        ("import sys\nsys.path.append(__path__[0] + '/vendor')\nimport gone", False),
    ],
)  # fmt: skip
def test_only_an_import_that_is_certain_to_fail_counts(site, code, fails):
    for name in ("space/here/__init__.py", "single.py", "demo/vendor/gone.py"):
        site.write(name)
    for name, text in {
        "twin.py": "import gone",
        "twin/__init__.py": "",
        "single.py": "part = 1",
    }.items():
        site.write(f"demo/{name}", text)
    site.write("demo/part.py", "import gone\nx = 1")
    site.write("demo/ext.py", "import cython")  # The compiled module of that name wins.
    site.package(init=f"from . import ext\n{code}")
    assert site.verdict("demo") == ["import-failed"] * fails


def test_a_package_on_pythonpath_may_get_its_requirements_later(tmp_path):
    site = Site(tmp_path)
    site.package(init="import gone")
    status, report = site.nativefix("doctor", "demo")
    assert (status, report["packages"][0]["status"]) == (0, "unchecked")
    assert site.verdict("--import", "demo") == ["import-failed"]


def test_what_an_archive_or_an_editable_install_provides_is_there(site, tmp_path):
    site.package(init="import gone")
    with zipfile.ZipFile(tmp_path / "more.zip", "w") as archive:
        archive.writestr("gone.py", "")
    site.variables["PYTHONPATH"] = archive.filename
    assert site.verdict("demo") == []

    site.variables.clear()
    assert site.verdict("demo") == ["import-failed"]
    site.record("gone", [])
    site.write("gone-1.0.dist-info/direct_url.json", '{"dir_info": {"editable": true}}')
    site.write("gone-1.0.dist-info/RECORD", "__editable___gone_finder.py,,\n")
    site.write("__editable___gone_finder.py", f"MAPPING = {{'gone': '{tmp_path}/gone'}}")
    assert site.nativefix("doctor", "demo")[0] == 0


@pytest.mark.parametrize(
    ("module", "requires", "commands"),
    [
        ("PIL", ["pillow>=9", "colorama; os_name == 'nt'"], ['"pillow>=9"']),
        ("yaml", ["six", "PyYAML; extra == 'all'"], ["six PyYAML"]),
        ("gone", ["gone<2; extra == 'old'", "gone>=2; extra == 'new'"], ['"gone<2"', '"gone>=2"']),
        ("gone", ["gone[all]; extra == 'all'", "gone<2; extra == 'base'"], ['"gone<2"']),
        ("yaml", ["PyYAML", "opencv-python", "onnxruntime"], ["PyYAML"]),
        ("torch", ["torch==2.9.1"], ['"torch==2.9.1"']),
        ("gone", [], []),
    ],
)
def test_only_what_the_package_requires_is_put_into_a_command(site, module, requires, commands):
    for variant in ("opencv-python-headless", "onnxruntime-directml"):
        site.record(variant, [site.write(f"{variant}.txt")])
    site.package(init=f"import {module}", requires=requires)
    assert site.verdict("demo") == ["import-failed"]
    lines = site.report["findings"][0]["remedy"].splitlines()[1:]
    assert [line.partition(" install ")[2] for line in lines] == commands


FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, *_):
        if name == 'gone':
            return importlib.util.spec_from_file_location(name, sys.prefix + '/more/gone.py')
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize(
    ("files", "imports"),
    [
        ({"a.pth": "import _a_editable_loader", "_a_editable_loader.py": FINDER}, True),
        (
            {"a.pth": "import _a_editable_loader", "_a_editable_loader.py": "import sys; sys.path"},
            False,
        ),
        (
            {"a.pth": "import boot", "boot.py": "import sys; sys.path += [sys.prefix + '/more']"},
            True,
        ),
        ({"a.pth": "../../../more.zip"}, True),
        ({"a.pth": "import os"}, False),
    ],
)
def test_what_start_up_code_provides_is_there(site, files, imports):
    more = site.python.parents[1] / "more"
    more.mkdir()
    (more / "gone.py").touch()
    shutil.make_archive(more, "zip", more)
    for name, text in files.items():
        site.write(name, text)
    site.package(init="import gone")
    assert site.verdict("demo") == ["import-failed"] * (not imports)


def test_the_copies_that_setuptools_puts_on_the_path(site):
    add(site.python, "setuptools==82.0.0")
    site.package(init="import setuptools, packaging.version")
    assert site.verdict("demo", "setuptools") == []
    site.write("demo/__init__.py", "import packaging.version")
    assert site.verdict("demo") == ["import-failed"]


def cure(python, wheels, *names, code="import-failed"):
    """Return the message of doctor's only error, once its first command has cured that."""
    _, report = nativefix_json("doctor", "--python", python, *names)
    assert codes(report) == [code]
    folders = " ".join(str(download(each).parent) for each in wheels.split())
    index = {"PIP_FIND_LINKS": folders, "PIP_NO_INDEX": 1, "PIP_COMPILE": 0}
    run("sh", "-c", report["findings"][0]["remedy"].splitlines()[1], env=index, check=True)
    assert nativefix_json("doctor", "--python", python, *names)[0] == 0
    return report["findings"][0]["message"]


def test_ctranslate2_without_pyyaml(tmp_path):
    python = compose(tmp_path / "env", "numpy", "ctranslate2==4.6.0", "setuptools==70.0.0")
    pip("uninstall", "--yes", "pyyaml", python=python)
    assert "No module named 'yaml'" in run_python(python, "import ctranslate2").stderr
    assert "imports yaml" in cure(python, "pyyaml==6.0.3")
    run_python(python, "import ctranslate2", check=True)


def test_torch_without_typing_extensions_keeps_its_build(tmp_path):
    python = compose(tmp_path / "env", "cpu")
    pip("uninstall", "--yes", "typing-extensions", python=python)
    assert "typing_extensions" in run_python(python, "import torch").stderr
    assert "imports typing_extensions" in cure(python, "typing-extensions==4.15.0")
    run_python(python, "import torch; assert torch.version.cuda is None", check=True)


def test_a_setuptools_without_pkg_resources(site):
    python = add(site.python, "setuptools==82.0.0")
    site.package(init="import pkg_resources")
    assert "No module named 'pkg_resources'" in run_python(python, "import demo").stderr
    assert "imports pkg_resources" in cure(python, "setuptools==70.0.0", "demo")
    run_python(python, "import demo", check=True)


def test_a_library_that_a_missing_requirement_brings(tmp_path):
    python = compose(tmp_path / "env", "numpy", "rmm-cu12==25.10.0")
    assert "librmm.so" in run_python(python, "import rmm").stderr
    wheels = "librmm-cu12==25.10.0 rapids-logger==0.1.19 cuda-python==12.9.4 cuda-bindings==12.9.4"
    assert "librmm.so" in cure(python, f"{wheels} cuda-pathfinder==1.4.0", code="library-missing")
    run_python(python, "import rmm", check=True)


def test_a_compiled_module_that_imports_what_an_extra_brings(tmp_path):
    """Of its extras for three releases of CUDA, the one that is installed is named."""
    python = compose(tmp_path / "env", "nv12", "cuda-core==0.3.2")
    use = "import cuda.core.experimental"
    assert "No module named 'cuda.bindings'" in run_python(python, use).stderr
    assert use in cure(python, "cuda-bindings==12.9.4 cuda-pathfinder==1.4.0", "--import")
    run_python(python, use, check=True)


def test_jax_without_jaxlib(tmp_path):
    python = compose(tmp_path / "env", "numpy", "jax==0.8.1", "scipy==1.16.3")
    assert "jax requires jaxlib" in run_python(python, "import jax").stderr
    assert "imports jaxlib" in cure(python, "jaxlib==0.8.1")
    run_python(python, "import jax", check=True)


def test_fix_installs_what_is_missing(tmp_path):
    python = compose(tmp_path / "env", "numpy", "ctranslate2==4.6.0", "setuptools==70.0.0")
    pip("uninstall", "--yes", "pyyaml", python=python)
    index = {"PIP_FIND_LINKS": download("pyyaml==6.0.3").parent, "PIP_NO_INDEX": 1}
    status, result = nativefix_json("fix", "--python", python, "--yes", env=index)
    assert status == 0, result
    run_python(python, "import ctranslate2", check=True)
