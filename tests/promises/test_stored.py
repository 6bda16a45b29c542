"""What a release stored opens whole today: its wheels, its settings and its hooks."""

import json
import shutil

import pytest

from helpers import elf, pe
from helpers.cache import ROOT, pip
from helpers.models import cuda_library
from helpers.project import python_with, site_of, write_files
from helpers.repair import members, requirements
from helpers.run import codes, run, run_python
from helpers.site import TORCH_INIT, Site
from helpers.wheel import install, make_wheel
from helpers.wine import TAG

pytestmark = pytest.mark.slow

PRINT = "import demo.ext; print(demo.ext.value())"
TORCH_FUNCTION = "_ZNK3c105Error4whatEv"
EVERY_SETTING = """
    [tool.nativefix]
    schema = 1
    exclude = ["libusers*"]
    add-path = ["libraries"]
    cuda = "depend"
    pin = "exact"
    local-version = true
    strip = true
    plat = "manylinux_2_34_x86_64"
    gpus = "sm_80"
    driver = "13.0"
    test = "python -c 'import six; raise SystemExit(six.__version__)'"
    test-requires = ["six==1.16.0"]
    config-settings = {cmake.build-type = "Release", "--build-option" = ["-a", "-b"]}

    [tool.nativefix.matrix]
    torch = ["2.13.0", "2.14.1"]
    cuda = ["13.0", "cpu"]
    python = "3.12"
    os = ["ubuntu-22.04", "windows-2022"]
    index-url = "https://example.org/whl/{build}"
"""


def report_of(tool, *words, status=0, **options):
    result = tool(*words, "--json", **options)
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def python(tmp_path):
    return python_with(tmp_path / "target", {})


@pytest.fixture
def site(python):
    return Site(site_of(python))


@pytest.fixture
def wheel(site, tmp_path):
    """An extension that needs torch, the CUDA runtime and a library of its own."""
    c10 = site.torch(c10=f"int {TORCH_FUNCTION}() {{ return 0; }}")
    site.write("torch/__init__.py", f"{TORCH_INIT}from torch.version import __version__")
    own = cuda_library(tmp_path / "libraries", "libown.so.1", "own", 42)
    links = [c10, own, site.folder / "nvidia/cu13/lib/libcudart.so.13"]
    declarations = f"int own(), cudaMalloc(), {TORCH_FUNCTION}();"
    value = f"own() + cudaMalloc() + {TORCH_FUNCTION}()"
    module = elf.extension(tmp_path, "ext", declarations, value, links=links)
    files = {"demo/__init__.py": "", f"demo/{module.name}": module}
    return make_wheel(tmp_path, files, requires=["torch"])


@pytest.fixture
def old_wheel(released, wheel, python, tmp_path):
    options = ["--python", python, "--add-path", tmp_path / "libraries", "--cuda", "depend"]
    released("repair", wheel, "-w", tmp_path / "old", *options, check=True)
    shutil.rmtree(tmp_path / "libraries")
    (output,) = (tmp_path / "old").iterdir()
    assert any(name.endswith("/manifest.py") for name in members(output))
    return output


def test_a_repaired_wheel_is_understood(today, old_wheel, python, site):
    target = ["--python", python]
    assert codes(report_of(today, "show", old_wheel, *target)) == []
    site.record("nvidia-cuda-runtime", site.folder.glob("nvidia/cu13/lib/*"), "13.0.96")
    (result,) = report_of(today, "verify", old_wheel, *target)["wheels"]
    assert {check["outcome"] for check in result["checks"]} == {"passed"}

    install(old_wheel, site.folder)
    assert run_python(python, PRINT).stdout == "42\n"
    assert codes(report_of(today, "doctor", *target)) == []

    # Only the manifest tells that the wheel's guard will refuse this torch.
    version = site.folder / "torch/version.py"
    version.write_text(version.read_text().replace("2.14.1", "2.9.1"))
    assert "was built for torch 2.14" in run_python(python, PRINT).stderr
    assert codes(report_of(today, "doctor", *target, status=1)) == ["torch-version-mismatch"]


def test_a_repaired_wheel_can_be_repaired_again(today, old_wheel, python, site, tmp_path):
    options = ["-w", tmp_path / "new", "--python", python, "--cuda", "depend"]
    (result,) = report_of(today, "repair", old_wheel, *options)["wheels"]
    output = tmp_path / "new" / old_wheel.name
    assert result["output"] == str(output)
    assert requirements(output) == requirements(old_wheel)
    assert [name for name in members(output) if ".libs/" in name] == [
        name for name in members(old_wheel) if ".libs/" in name
    ]
    install(output, site.folder)
    assert run_python(python, PRINT).stdout == "42\n"
    assert (site.folder / "demo/__init__.py").read_text().count("import") == 1


def test_a_repaired_windows_wheel_is_understood(released, today, tmp_path):
    """The DLL is found only in the folder that the manifest registers."""
    module = pe.stub(tmp_path / "_C.pyd", ["PyInit__C"], {"own.dll": ["own"]})
    own = pe.stub(tmp_path / "libraries/own.dll", ["own"])
    wheel = make_wheel(tmp_path, {"demo/__init__.py": "", "demo/_C.pyd": module}, tag=TAG)
    released("repair", wheel, "-w", tmp_path / "old", "--add-path", own.parent, check=True)
    old, new = (tmp_path / folder / wheel.name for folder in ("old", "new"))
    report_of(today, "repair", old, "-w", new.parent)
    (bundled,) = (name for name in members(old) if name.endswith(".dll"))
    for each in (old, new):
        binaries = report_of(today, "show", each)["binaries"]
        assert bundled in [row["path"] for binary in binaries for row in binary["libraries"]]


def test_settings_keep_their_meaning(released, today, wheel, python, site, tmp_path):
    write_files(tmp_path, {"pyproject.toml": EVERY_SETTING})
    site.record("nvidia-cuda-runtime", site.folder.glob("nvidia/cu13/lib/*"), "13.0.96")
    effects = []
    for number, tool in enumerate([released, today]):
        options = {"cwd": tmp_path}
        report = report_of(tool, "repair", wheel, "-w", number, "--python", python, **options)
        (output,) = (tmp_path / str(number)).iterdir()
        tested = report_of(tool, "verify", output, "--python", python, status=1, **options)
        assert codes(tested) == ["test-failed"]
        assert "1.16.0" in tested["findings"][0]["evidence"]
        matrix = json.loads(tool("build", "--print-matrix", check=True, **options).stdout)
        effects.append((output.name, requirements(output), codes(report, "warning"), matrix))
    assert effects[0] == effects[1]
    name, required, warnings, matrix = effects[1]
    assert "+cu130torch2.14" in name and "manylinux_2_34" in name
    assert "torch==2.14.1" in required and "unused-option" in warnings
    assert len(matrix["include"]) == 8


def test_a_hook_outlives_an_upgrade_of_the_tool(upgradable, python, site, tmp_path):
    cudart = cuda_library(site.folder / "nvidia/cuda_runtime/lib", "libcudart.so.12", "cudaCopy", 1)
    site.package("int cudaCopy(void);", "cudaCopy()", init="", links=[cudart])
    for folder, version in ((tmp_path, "HELPER_2"), (site.folder, "HELPER_1")):
        (tmp_path / "versions").write_text(f"{version} {{ global: helper; }};")
        script = f"-Wl,--version-script={tmp_path / 'versions'}"
        elf.library(folder / "libhelper.so", "int helper(void) { return 1; }", script)
    options = {"links": [tmp_path / "libhelper.so"], "runpath": "$ORIGIN"}
    elf.extension(site.folder, "skewed", "int helper(void);", "helper()", **options)
    before = set(site.folder.iterdir())

    def hook(action):
        return report_of(upgradable, "hook", action, "--python", python)

    def assert_the_hook_works():
        assert run_python(python, PRINT).stdout == "1\n"
        # The code comes from the tool's analysis; the hook alone does not know it.
        assert "[library-version-skew]" in run_python(python, "import skewed").stderr

    assert run_python(python, PRINT).returncode == 1
    hook("install")
    assert_the_hook_works()
    old_site = shutil.copytree(site.folder, tmp_path / "old site")

    pip("install", ROOT, python=upgradable.python)
    source, installed = ROOT / "src/nativefix", site_of(upgradable.python) / "nativefix"
    assert python_files(installed) == python_files(source)
    assert_the_hook_works()
    status = hook("status")
    assert (status["active"], codes(status)) == (True, [])

    assert hook("remove")["active"] is False
    assert set(site.folder.iterdir()) == before
    assert run(python, "-c", "pass").stderr == ""

    shutil.copytree(old_site, site.folder, dirs_exist_ok=True)
    assert hook("install")["findings"] == []
    assert_the_hook_works()


def test_an_older_hook_is_credited_only_with_what_it_cures(released, today, python, site):
    site.package_with_nvrtc()
    for tool in (released, today):
        tool("hook", "install", "--python", python, check=True)
        works = run_python(python, PRINT).stdout == "1\n"
        assert (today("doctor", "--python", python).returncode == 0) == works
    assert works


def python_files(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.py")}
