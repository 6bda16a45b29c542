"""Untidy environments and damaged files, each beside a real import."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from helpers import pe
from helpers.cache import download, site_packages
from helpers.conda import conda_prefix
from helpers.elf import EXTENSION_SUFFIX, extension
from helpers.environments import compose
from helpers.programs import uv
from helpers.run import codes, nativefix, nativefix_json, run, run_python
from helpers.site import Site
from helpers.wheel import install, make_wheel
from nativefix._platforms.registry import read_binary

pytestmark = pytest.mark.slow


def follow(site, code):
    (finding,) = (each for each in site.report["findings"] if each["code"] == code)
    run("sh", "-c", finding["remedy"].splitlines()[1], check=True)


def test_a_site_that_another_environment_adds(site, tmp_path):
    python = compose(tmp_path / "env", "empty")
    site.package(links=[site.torch()], init="import torch, helper\nfrom . import ext")
    adds = f"import site; site.addsitedir({str(site.folder)!r})"
    (site_packages(python) / "overlay.pth").write_text(adds)

    def verdict():
        status, report = nativefix_json("doctor", "--python", python)
        assert status == run_python(python, "import demo").returncode
        return {each["name"]: each["status"] for each in report["packages"]}

    assert verdict() == {"torch": "works", "demo": "broken"}
    (tmp_path / "helper.py").touch()
    (site_packages(python) / "more.pth").write_text(f"import sys; sys.path += [{str(tmp_path)!r}]")
    assert verdict() == {"torch": "works", "demo": "works"}


def test_the_environment_of_uv_run(tmp_path):
    python, wheel = compose(tmp_path / "env", "cpu"), download("six==1.17.0")
    command = [uv(), "run", "--no-project", "--offline", "--python", python, "--with", wheel]
    doctor = [sys.executable, "-m", "nativefix", "doctor", "--json"]
    result = run(*command, *doctor, env={"UV_CACHE_DIR": tmp_path / "cache"}, check=True)
    report = json.loads(result.stdout)
    assert report["environment"]["python"] != str(python)
    assert report["torch"]["installed"].startswith("2.13")


def test_what_an_interrupted_pip_left(site):
    site.package(links=[site.torch()])
    shutil.copytree(site.folder / "torch", site.folder / "~orch")
    site.write("~orch-2.1.0.dist-info/RECORD", "torch/lib/libgone.so,,\n")
    assert site.verdict() == codes(site.report, "warning") == []
    follow(site, "bad-record")
    assert site.verdict() == site.report["findings"] == []


@pytest.mark.parametrize("stale", ["0.9", "2.0"])
def test_the_record_that_fits_the_files_counts(site, stale):
    site.package(links=[site.torch()])
    site.write(f"demo-{stale}.dist-info/METADATA", "Name: demo\nRequires-Dist: torch==1.13.0")
    site.write(f"demo-{stale}.dist-info/RECORD", "demo/__init__.py,,1\ndemo/old.so,,9\n")
    assert site.verdict() == []
    assert {"name": "demo", "version": "1.0", "status": "works"} in site.report["packages"]
    follow(site, "bad-record")
    assert site.verdict() == site.report["findings"] == []


@pytest.mark.parametrize("name", ["torch_old", "demo_backup"])
def test_a_renamed_copy_is_not_judged(site, name):
    site.package("int gone();", "gone()", links=[site.torch()])
    shutil.copytree(site.folder / ("torch" if "torch" in name else "demo"), site.folder / name)
    site.package(links=[site.folder / "torch/lib/libc10.so"])
    assert site.verdict() == codes(site.report, "warning") == []


def test_what_python_would_import_is_judged(site, tmp_path):
    c10 = site.torch()
    site.package(links=[c10], requires=["torch"])
    first = Site(tmp_path / "first")
    site.variables["PYTHONPATH"] = f"{first.folder}{os.pathsep}{site.folder}"
    first.write("demo/__init__.py", "import torch\nfrom . import ext")
    assert site.verdict() == site.verdict("demo") == ["library-shadowed"]
    extension(first.folder / "demo", "ext", "int gone();", "gone()", links=[c10])
    assert site.verdict() == site.verdict("demo") != []
    extension(first.folder / "demo", "ext", links=[c10])
    site.package("int gone();", "gone()", links=[c10])
    assert site.verdict() == site.verdict("demo") == []


@pytest.mark.parametrize(
    "suffix", [".cpython-39-x86_64-linux-gnu.so", EXTENSION_SUFFIX.replace("-x86", "t-x86")]
)
def test_any_package_for_another_python(site, suffix):
    module = site.package(init="from . import ext")
    module.rename(module.with_name(f"ext{suffix}"))
    site.record_package()
    assert site.verdict() == ["python-abi-mismatch"]
    site.write("demo/ext.py")
    assert site.verdict() == []


@pytest.mark.parametrize("system", ["windows", "darwin"])
def test_any_package_for_another_system(site, system):
    site.write("demo/__init__.py", "from . import ext")
    if system == "windows":
        pe.stub(site.folder / "demo/ext.cp311-win_amd64.pyd", ["PyInit_ext"], {})
    else:
        (site.folder / "demo/ext.abi3.so").write_bytes(b"\xcf\xfa\xed\xfe" + bytes(100))
    site.record_package()
    assert site.verdict() == ["bad-binary"]


def installed_module(site, tmp_path, *flags):
    module = extension(tmp_path, "ext", "", "42", *flags)
    files = {"demo/__init__.py": "from . import ext", f"demo/{module.name}": module}
    install(make_wheel(tmp_path, files), site.folder)
    return site.folder / "demo" / module.name


def overwrite(file, section, filler, *, keep_time=False):
    before, (offset, size) = file.stat(), read_binary(file).sections[section]
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write((filler * size)[:size])
    if keep_time:
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(("section", "names"), [(".text", ()), (".rela.dyn", ("demo",))])
def test_a_blank_stretch_behind_intact_headers(site, tmp_path, section, names):
    overwrite(installed_module(site, tmp_path), section, b"\0", keep_time=bool(names))
    assert site.verdict(*names) == ["bad-binary"]
    assert "Traceback" not in site.real.stderr


def test_samples_find_a_blank_in_torch_that_nothing_points_at(site):
    site.package(links=[site.torch()])
    overwrite(next(site.folder.glob("torch/_C.*")), ".text", b"\0", keep_time=True)
    assert site.verdict() == ["bad-binary"]


def test_other_changes_may_be_patches(site, tmp_path):
    overwrite(installed_module(site, tmp_path), ".text", b"\x0f\x0b")
    assert codes(site.nativefix("doctor")[1], "warning") == ["bad-binary"]
    assert "import-failed" in site.verdict("--import")


@pytest.mark.parametrize("edit", [("strip",), ("patchelf", "--clear-execstack")])
def test_deliberate_edits_are_no_damage(site, tmp_path, edit):
    run(*edit, installed_module(site, tmp_path, "-Wl,-z,execstack"), check=True)
    assert site.verdict("demo") == codes(site.report, "warning") == []


def test_an_embedded_python_ignores_pythonpath(site, tmp_path):
    site.package("int gone();", "gone()", links=[site.torch()])
    base = Path(os.path.realpath(sys.executable))
    (tmp_path / "embedded/packages").mkdir(parents=True)
    python = Path(shutil.copy(base, tmp_path / "embedded/python"))
    library = Path(os.__file__).parent
    python.with_name("python._pth").write_text(f"{library}\n{library}/lib-dynload\npackages\n")
    variables = {"PYTHONPATH": site.folder, "LD_LIBRARY_PATH": library.parent}
    assert "No module named 'demo'" in run_python(python, "import demo", env=variables).stderr
    status, report = nativefix_json("doctor", "--python", python, env=variables)
    assert (status, report["packages"]) == (0, [])
    assert "unused-option" in codes(report, "note")
    shutil.copytree(site.folder, python.parent / "packages", dirs_exist_ok=True)
    assert "undefined symbol" in run_python(python, "import demo", env=variables).stderr
    assert nativefix_json("doctor", "--python", python, env=variables)[0] == 1


@pytest.mark.parametrize("how", ["active", "folder", "program"])
def test_a_venv_whose_base_is_gone(tmp_path, how):
    venv = Site(tmp_path / "venv")
    venv.write("pyvenv.cfg", f"home = {tmp_path}/gone/bin\n")
    python = venv.write("bin/activate").with_name("python")
    python.symlink_to(tmp_path / "gone/bin/python3.10")
    args = {"active": (), "folder": ("--python", venv.folder), "program": ("--python", python)}
    result = nativefix("doctor", *args[how], env={"VIRTUAL_ENV": venv.folder})
    assert (result.returncode, result.stdout) == (2, "")
    assert "gone/bin/python3.10, which is gone" in result.stderr


def test_the_stable_abi_does_not_hold_without_the_gil(site):
    python = conda_prefix("python-3.13t", "python 3.13.* *_cp313t") / "bin/python"
    module = site.package("", "42", "-DPy_LIMITED_API=0x03080000", init="from . import ext")
    module.rename(module.with_name("ext.abi3.so"))
    site.record_package()
    assert site.verdict() == []
    assert run_python(python, "import demo", path=[site.folder]).returncode != 0
    status, report = nativefix_json("doctor", "--python", python, env={"PYTHONPATH": site.folder})
    assert (status, codes(report)) == (1, ["python-abi-mismatch"])
