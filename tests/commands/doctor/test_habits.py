"""The habits of published packages, each in miniature. A comment names one that has it."""

import sys

import pytest

from helpers import pe
from helpers.cache import ROOT, no_torch, site_packages
from helpers.elf import extension, library
from helpers.environments import compose
from helpers.run import codes, nativefix_json, run
from helpers.site import Site

pytestmark = pytest.mark.slow

LOAD = "import ctypes\nctypes.CDLL(__path__[0] + '/%s')\n"


def record(site, name, *patterns, requires=()):
    site.record(name, [x for each in patterns for x in site.folder.glob(each)], requires=requires)


def is_quiet(site, *args):
    """It imports, and `doctor` has nothing more than a note for it."""
    return site.verdict("demo", "--strict", *args) == []


def test_a_dll_among_the_files_of_a_package_with_requirements(site):  # ctransformers
    pe.stub(site.folder / "demo/lib/model.dll", ["run"], {"KERNEL32.dll": ["Sleep"]})
    library(site.folder / "demo/lib/libmodel.so")
    site.package(init="from . import ext", requires=["numpy"])
    assert site.verdict("demo") == []


@pytest.mark.parametrize(
    ("loader", "works"), [("import middle\nmiddle.load_library()\n", True), ("", False)]
)
def test_a_library_that_a_chain_of_requirements_loads(site, loader, works):  # cuvs
    base = library(site.folder / "base/lib64/libbase.so")
    site.write("base/__init__.py", LOAD % "lib64/libbase.so")
    site.write("middle/__init__.py", "def load_library():\n    import base")
    record(site, "base", "base/**/*")
    record(site, "middle", "middle/*", requires=["base"])
    site.package(links=[base], init=f"{loader}from . import ext", requires=["middle"])
    assert is_quiet(site) == works


def test_a_required_library_that_the_code_names(site):  # fairseq2n
    threads = library(site.folder / "threads/libthreads.so.12")
    record(site, "threads", "threads/*")
    init = LOAD % "../threads/libthreads.so.12" + "from . import ext"
    site.package(links=[threads], init=init, requires=["threads"])
    assert is_quiet(site)


def test_a_requirement_with_a_build_for_each_torch(site):  # featomic-torch
    core = site.torch(cuda=None)
    library(site.folder / "base/torch-2.10/libbase.so", "int old() { return 1; }")
    base = library(site.folder / "base/torch-2.14/libbase.so", "int new() { return 1; }")
    site.write("base/__init__.py", LOAD % "torch-2.14/libbase.so")
    record(site, "base", "base/**/*")
    init = "import torch, base\nfrom . import ext"
    site.package("int new();", "new()", links=[core, base], init=init, requires=["base"])
    assert is_quiet(site)


def test_plug_ins_that_another_distribution_opens(site):  # OpenMM-CUDA-12
    folder = site.folder / "host.libs"
    host = library(folder / "libhost.so")
    record(site, "host", "host.libs/*")
    first = library(folder / "plugins/libfirst.so", links=[host])
    second = library(folder / "plugins/libsecond.so", links=[host, first])
    record(site, "demo", "host.libs/plugins/*")
    opening = "".join(f"ctypes.CDLL({str(x)!r})\n" for x in (host, first, second))
    assert site.run(f"import ctypes\n{opening}").returncode == 0
    assert site.nativefix("doctor", "demo", "--strict")[0] == 0
    host.unlink()
    assert "library-missing" in codes(site.nativefix("doctor", "demo")[1])


def test_plug_ins_whose_host_has_been_uninstalled(site, tmp_path):  # OpenMM-CUDA-12
    host, folder = library(tmp_path / "elsewhere/libHost.so"), site.folder / "host.libs"
    first = library(folder / "plugins/libfirst.so", links=[host])
    library(folder / "plugins/libsecond.so", links=[host, first])
    record(site, "host-cuda-12", "host.libs/plugins/*")
    assert "libHost.so" in site.run(f"import ctypes; ctypes.CDLL({str(first)!r})").stderr
    status, report = site.nativefix("doctor", "host-cuda-12")
    (finding,) = report["findings"]
    assert status == 1 and "only plug-ins for host, which is not installed" in finding["message"]

    host.rename(folder / host.name)
    record(site, "host", "host.libs/libHost.so")
    assert site.nativefix("doctor", "host-cuda-12", "--strict")[0] == 0


def test_many_idle_plug_ins_make_one_note(site, tmp_path):  # NIXL
    for name in "abc":
        absent = library(tmp_path / f"libfabric_{name}.so.1")
        library(site.folder / f"demo/plugins/lib{name}.so", links=[absent])
    site.package(init="from . import ext")
    assert is_quiet(site)
    (note,) = site.report["findings"]
    shown = run("sh", "-c", note["remedy"].splitlines()[-1], env={"PYTHONPATH": site.folder})
    assert all(f"libfabric_{name}.so.1" in shown.stdout for name in "abc")


def test_a_plug_in_of_two_libraries_that_use_each_other(site, tmp_path):  # NIXL's UCX
    folder, driver = site.folder / "demo", library(tmp_path / "libcuda.so.1")
    low = library(folder / "liblow.so", "int high(); int low() { return high(); }")
    high = library(folder / "libhigh.so", "int high() { return 1; }", links=[low], rpath="$ORIGIN")
    library(folder / "plugins/libgpu.so", links=[low, driver], rpath="$ORIGIN/..")
    site.package(links=[high], rpath="$ORIGIN", init="from . import ext")
    assert is_quiet(site)


CHOOSES = """
def choose():
    from . import ext
    return __import__("importlib").import_module("demo.codec_" + "130")
"""


@pytest.mark.parametrize(
    ("name", "init", "status"),
    [
        ("codec_130", CHOOSES + "choose()", "broken"),
        ("codec_130", CHOOSES + "from . import ext", "cpu-only"),
        ("codec_cuda", CHOOSES, "cpu-only"),
    ],
)
def test_a_helper_module_is_no_cpu_fallback(site, tmp_path, name, init, status):  # PyNvVideoCodec
    driver = library(tmp_path / "libcuda.so.1")
    extension(site.folder / "demo", name, "char code[1 << 20] = {1};", links=[driver])
    site.package(init=init)
    site.verdict()
    assert site.report["packages"][0]["status"] == status


@pytest.mark.parametrize("requires", [[], ["torch"]])
def test_a_side_module_for_another_torch(site, requires):  # Open3D
    function = "_ZN3c104cuda9SetDeviceEi"
    source = f"int {function}(); int f() {{ return {function}(); }}"
    library(site.folder / "demo/torch_ops.so", source, links=[site.torch(cuda=None)])
    site.write("demo/ml.py", "import torch\ntorch.ops.load_library('torch_ops.so')")
    site.package(init="from . import ext", requires=requires)
    assert site.run().returncode == 0
    report = site.nativefix("doctor")[1]
    assert [each["severity"] for each in report["findings"]] == ["error" if requires else "warning"]


@pytest.mark.parametrize("init", ["from . import ext", "from . import ext, _bridge"])
def test_a_bridge_to_torch_that_only_compiled_code_imports(site, init):  # cuda-core
    source = "int aoti_torch_get_dim(); int f() { return aoti_torch_get_dim(); }"
    extension(site.folder / "demo", "_bridge", source)
    site.write("demo/start.py", init)
    site.package(init="import importlib\nimportlib.import_module(__name__ + '.start')")
    assert site.verdict("demo") == ["library-missing"] * ("_bridge" in init)
    assert len(site.report["findings"]) == ("_bridge" in init)


def test_an_init_file_that_nvidias_packages_share(site):  # nvImageCodec
    site.write("nvidia/__init__.py", "__path__ = __import__('pkgutil').extend_path(__path__, 'x')")
    site.write("nvidia/demo/__init__.py", "from . import ext")
    extension(site.folder / "nvidia/demo", "ext")
    record(site, "demo", "nvidia/**/*")
    (site.folder / "nvidia/__init__.py").unlink()
    assert site.run("import nvidia.demo").returncode == 0
    assert site.nativefix("doctor", "demo")[1]["findings"] == []
    site.write("nvidia/demo/__init__.py", "raise ValueError")
    assert codes(site.nativefix("doctor", "--import", "demo")[1]) == ["import-failed"]


def test_a_wheel_for_any_python_with_a_module_for_one_is_not_installed_again(site):  # k2
    module = site.package(init="from . import ext")
    module.rename(module.with_name("ext.cpython-39-x86_64-linux-gnu.so"))
    site.record_package()
    site.write("demo-1.0.dist-info/WHEEL", "Tag: py3-none-any")
    assert site.verdict("demo") == ["python-abi-mismatch"]
    assert "nativefix fix demo" in site.report["findings"][0]["remedy"]
    assert "reinstall" not in site.report["findings"][0]["remedy"]


def test_a_library_for_each_vendors_driver(site):  # comfy-aimdo
    opens = '#include <dlfcn.h>\nvoid *f(void) { return dlopen("%s", RTLD_LAZY); }'
    library(site.folder / "demo/nvidia.so", opens % "libcuda.so.1")
    library(site.folder / "demo/amd.so", opens % "libamdhip64.so.7")
    site.write("demo/__init__.py", LOAD % "nvidia.so")
    site.record_package()
    assert site.verdict("--gpu", "sm_89") == [] == site.report["findings"]
    assert site.nativefix("doctor", "--gpu", "gfx942")[0] == 1


@pytest.mark.parametrize("choice", [0, 1], ids=["hook", "variable"])
def test_an_nvrtc_that_misses_the_builtins_beside_it(tmp_path, choice):  # OpenMM
    python = compose(tmp_path / "env", "empty")
    Site(site_packages(python)).package_with_nvrtc()
    use = f"{python} -c 'import demo; assert demo.ext.value()'"
    assert run("sh", "-c", use).returncode
    (finding,) = nativefix_json("doctor", "--python", python)[1]["findings"]
    cure = finding["remedy"].splitlines()[1 + choice]
    again = f"{sys.executable} -m nativefix doctor --strict --python {python}"
    run("sh", "-c", f"{cure} && {use} && {again}", check=True)


def test_a_library_for_ld_preload_needs_the_search_path(site):  # torch-memory-saver
    site.torch(cuda="12.8")
    (runtime,) = site.folder.glob("nvidia/*/lib/libcudart.so.12")
    source = "int cudaMalloc(); int f() { return cudaMalloc(); }"
    hook = library(site.folder / "demo_preload.abi3.so", source, links=[runtime])
    site.write("demo/__init__.py", "import torch\nVARIABLE = 'LD_PRELOAD'")
    record(site, "demo", "demo/*", "demo_preload*")
    start = f"LD_PRELOAD={hook} {no_torch()} -c pass"
    assert run("sh", "-c", start).returncode
    (finding,) = site.nativefix("doctor")[1]["findings"]
    assert run("sh", "-c", f"{finding['remedy'].splitlines()[-1]} && {start}").returncode == 0


@pytest.mark.parametrize("guard", ["except ImportError", "except KeyError"])
def test_a_top_level_module_that_the_package_beside_it_tries(site, tmp_path, guard):  # flash-attn
    extension(site.folder, "demo_ops", links=[library(tmp_path / "libcublas.so.12")])
    site.write("demo/__init__.py", f"try:\n import demo_ops\n{guard}:\n pass")
    record(site, "demo", "demo/*", "demo_ops*")
    assert bool(site.verdict()) == ("KeyError" in guard)


def test_a_module_that_is_reached_in_very_many_ways(site, tmp_path):  # deepmd-kit
    """Following each way apart would take 150 ** 3 steps."""
    for lower, upper in [("ext", "first"), ("first", "second")]:
        site.write(f"demo/{upper}.py", f"import demo.{lower}\n" * 150)
    site.write("demo/third.py", "try:\n import demo.second\nexcept ImportError:\n pass\n" * 150)
    site.package(links=[library(tmp_path / "libcublas.so.12")], init="from . import third")
    assert site.verdict() == []


def test_libraries_that_use_each_other_and_are_opened_by_path(site):  # libucx
    folder = site.folder / "demo"
    low = library(folder / "liblow.so", "int high(); int low() { return high(); }")
    library(folder / "libhigh.so", "int high() { return 1; }", links=[low], rpath="$ORIGIN")
    library(folder / "plugins/libtransport.so", links=[low])
    site.package(init=LOAD % "libhigh.so" + LOAD % "plugins/libtransport.so")
    assert is_quiet(site)


def test_a_module_in_nvidias_namespace_is_judged(site, tmp_path):  # DALI
    extension(site.folder / "nvidia/loader", "ext", links=[library(tmp_path / "libcublas.so.12")])
    site.write("nvidia/loader/__init__.py", "from . import ext")
    site.write("demo/__init__.py", "import nvidia.loader")
    record(site, "nvidia-loader", "nvidia/loader/*")
    assert site.verdict() == ["library-missing"]


def test_a_stack_that_puts_names_together(site, tmp_path):  # TensorFlow 2.16
    names = ["cudart.so.12", "cublas.so.12", "cublasLt.so.12", "cufft.so.11", "cusolver.so.11"]
    names += ["cusparse.so.12", "cudnn.so.8"]
    for name in names:
        site.gpu_library(f"lib{name}", folder=f"nvidia/{name.partition('.')[0].lower()}/lib")
    tries = " && ".join('has("{}", {})'.format(*name.split(".so.")) for name in names)
    source = f"""
        #include <dlfcn.h>
        #include <stdio.h>
        static int has(char *stem, int major) {{
            char name[99];
            sprintf(name, "%s%s%s.%d", "lib", stem, ".so", major);
            return dlopen(name, RTLD_LAZY) != 0;
        }}
        int use(void) {{ return {tries}; }}
    """
    file = site.folder / "tensorflow/libtensorflow_framework.so.2"
    library(file, source, "-O0", runpath="$ORIGIN/../nvidia/cudart/lib")
    site.write("tensorflow/__init__.py", f"import ctypes\nassert ctypes.CDLL({str(file)!r}).use()")
    record(site, "tensorflow", "tensorflow/*")
    assert site.run("import tensorflow").returncode
    (finding,) = site.nativefix("doctor", "--gpu", "sm_80")[1]["findings"]
    assert (finding["code"], finding["severity"]) == ("library-not-on-path", "error")
    assert "hook install" in finding["remedy"]
    site.variables["PYTHONPATH"] = f"{site.folder}:{ROOT / 'src'}"
    hooked = "import nativefix; nativefix.install()"
    assert site.run(f"{hooked}; import tensorflow").returncode == 0


def test_a_part_for_the_other_vendor(site, tmp_path):  # tilelang
    site.torch()
    runtime = site.folder / "nvidia/cu13/lib/libcudart.so.13"
    library(site.folder / "demo/libfor_amd.so", links=[library(tmp_path / "libamdhip64.so.7")])
    site.package(links=[runtime], rpath=runtime.parent, requires=["torch"])
    assert is_quiet(site)
    assert site.report["packages"][1]["status"] == "works"
    assert "library-missing" in codes(site.nativefix("doctor", "--gpu", "gfx1100")[1])


@pytest.mark.parametrize("asks", ["_C", "_demo_is_loaded"])
def test_builds_for_older_torches_that_this_one_does_without(site, asks):  # torch-c-dlpack-ext
    function, core = "_ZN3c104cuda9SetDeviceEi", site.torch(cuda=None)
    for release in ("21", "22"):
        source = f"int {function}(); int f() {{ return {function}(); }}"
        library(site.folder / f"demo/libaddon_torch{release}.so", source, links=[core])
    first = f"    if hasattr(torch, {asks!r}):\n        return\n"
    load = "    ctypes.CDLL(__path__[0] + '/libaddon_torch22.so')\n"
    site.write("demo/__init__.py", f"import ctypes, torch\ndef load():\n{first}{load}load()")
    site.record_package()
    assert is_quiet(site) == (asks == "_C")


def test_a_library_that_nothing_links_or_names(site):  # Holoscan
    low = library(site.folder / "demo/lib/liblow.so")
    library(site.folder / "demo/lib/libspare.so", links=[low])
    site.package(init="from . import ext")
    assert is_quiet(site)
    site.package(init="import ctypes\nctypes.cdll[__path__[0] + '/lib/libspare.so']")
    assert site.verdict("demo") == ["library-not-on-path"]


@pytest.mark.parametrize(
    "first",
    [
        "",
        "import sys\nif sys.argv:\n import os",
        "def later():\n from . import ext",
        "from . import ext",
        "if __name__:\n from . import ext",
        "import importlib\nimportlib.import_module('.ext', __name__)",
        "def now():\n import demo.ext\nnow()",
    ],
)
def test_a_module_that_counts_on_what_an_earlier_one_has_loaded(site, first):  # Holoscan
    shared = library(site.folder / "demo/lib/libshared.so")
    extension(site.folder / "demo", "core", links=[shared], rpath="$ORIGIN/lib")
    site.package(links=[shared], init=f"{first}\nfrom . import core, ext")
    is_too_early = "ext" in first and "later" not in first
    assert site.verdict("demo") == ["library-not-on-path"] * is_too_early


@pytest.mark.parametrize(
    "statement", ["from . import (  # optional (needs MPI)\n  ext,\n)", "from . import \\\r\n ext"]
)
def test_a_guarded_import_over_several_lines(site, tmp_path, statement):
    init = f"try:\n {statement}\nexcept ImportError:\n pass"
    site.package(links=[library(tmp_path / "libmpi.so.40")], init=init)
    assert is_quiet(site)


def test_a_link_to_nvidias_site_is_no_sign_of_preloading(site):  # cuequivariance-ops
    cufft = site.gpu_library("libcufft.so.11", folder="nvidia/cufft/lib")
    library(site.folder / "demo/libops.so", links=[cufft])
    site.write("demo/__init__.py", "# https://docs.nvidia.com/cuda\n" + LOAD % "libops.so")
    site.record_package()
    assert site.verdict() == ["library-not-on-path"]
