"""The hook on Linux with real torch and NVIDIA's libraries."""

import os
import venv

import pytest

from helpers import elf
from helpers.cache import ROOT, download, interpreter, torch_cpu, torch_cuda, torch_cuda12
from helpers.environments import compose
from helpers.models import compile_ptx
from helpers.run import mapped_files, nativefix, run_python
from helpers.wheel import install

pytestmark = pytest.mark.slow

HOOK = "import nativefix; nativefix.install()\n"
SOURCE = ROOT / "src"


def site_of(python):
    (site,) = python.parent.parent.glob("lib/*/site-packages")
    return site


def nvidias(files):
    return {file for file in files if os.path.basename(file).startswith(("libcu", "libnv"))}


def test_nvrtc_compiles_with_its_own_builtins(tmp_path):
    folder = site_of(torch_cuda()) / "nvidia/cu13/lib"
    # A toolkit on this machine could stand in for pip's builtins; this keeps it from that.
    elf.library(tmp_path / "libnvrtc-builtins.so.13.0")
    code = compile_ptx(f"ctypes.CDLL({str(folder / 'libnvrtc.so.13')!r})")
    options = {"path": [SOURCE], "env": {"LD_LIBRARY_PATH": tmp_path}}
    assert ".entry" not in run_python(torch_cuda(), code, **options).stdout
    assert ".entry twice" in run_python(torch_cuda(), HOOK + code, **options).stdout


def test_cublas_is_torchs_despite_a_stray_cublaslt(tmp_path):
    folder = site_of(torch_cuda()) / "nvidia/cu13/lib"
    declarations = "int cublasGetProperty(int, int *), major;"
    links = [folder / "libcublas.so.13"]
    elf.extension(
        tmp_path, "ext", declarations, "(cublasGetProperty(0, &major), major)", links=links
    )
    elf.library(tmp_path / "libcublasLt.so.13")
    code = "import ext; assert ext.value() == 13"
    options = {"path": [SOURCE, tmp_path], "env": {"LD_LIBRARY_PATH": tmp_path}}
    assert run_python(torch_cuda(), code, **options).returncode != 0
    assert nvidias(mapped_files(torch_cuda(), HOOK + code, **options)) == {
        str(folder / "libcublas.so.13"),
        str(folder / "libcublasLt.so.13"),
    }


def test_a_healthy_torch_maps_the_same_libraries_with_the_hook():
    plain = mapped_files(torch_cuda(), "import torch")
    hooked = mapped_files(torch_cuda(), HOOK + "import torch", path=[SOURCE])
    assert {file for file in hooked ^ plain if "/lib-dynload/" not in file} == set()


@pytest.mark.parametrize("torch", [torch_cpu, torch_cuda12, torch_cuda])
def test_a_torch_that_is_tried_as_it_is_needed_no_preload(torch):
    code = """
from nativefix._runtime import hook, loading
is_in_order = hook._is_torch_in_order
def compared():
    module = importlib.machinery.PathFinder.find_spec("torch._C", sys.modules["torch"].__path__)
    answer = is_in_order()
    print(answer, len(loading.LibraryChooser().closure([module.origin]).to_preload()))
    return answer
hook._is_torch_in_order = compared
import importlib.machinery, sys, torch
"""
    result = run_python(torch(), HOOK + code, path=[SOURCE], env={"LD_LIBRARY_PATH": ""})
    assert result.stdout.split() == ["True", "0"], result.stderr


@pytest.mark.parametrize("package", ["cuda_runtime", "cufft", "cusolver", "cuda_nvrtc"])
def test_torch_gets_a_library_that_lies_in_another_site(tmp_path, package):
    """Its first load needs the runtime, `torch._C` cuFFT, and only later calls the others."""
    python, other = compose(tmp_path / "env", "cu12"), tmp_path / "other" / "nvidia"
    other.mkdir(parents=True)
    (site_of(python) / "nvidia" / package).rename(other / package)
    options = {"path": [SOURCE, other.parent], "env": {"LD_LIBRARY_PATH": ""}}
    if package == "cufft":  # For the runtime, torch has a search of its own.
        assert "libcufft.so.11" in run_python(python, "import torch", **options).stderr
    mapped = mapped_files(python, HOOK + "import torch", **options)
    assert any(file.startswith(str(other / package)) for file in mapped)


def test_torch_keeps_its_cudnn_whole_despite_a_stray_part(tmp_path):
    """The part would be opened at the first convolution, long after a good import."""
    elf.library(tmp_path / "libcudnn_graph.so.9")
    options = {"path": [SOURCE], "env": {"LD_LIBRARY_PATH": tmp_path}}
    code = "import torch, ctypes; ctypes.CDLL('libcudnn.so.9').cudnnGetVersion()"
    own = str(site_of(torch_cuda12()) / "nvidia/cudnn/lib/libcudnn_graph.so.9")
    assert run_python(torch_cuda12(), code, **options).returncode != 0
    assert own in mapped_files(torch_cuda12(), HOOK + code, **options)


def test_an_extension_needs_no_import_of_torch_first(tmp_path):
    folder = site_of(torch_cpu()) / "torch" / "lib"
    function = "aoti_torch_dtype_float32"
    for name, library in (("ops", "libtorch_cpu.so"), ("bindings", "libtorch_python.so")):
        elf.extension(
            tmp_path, name, f"int {function}(void);", f"{function}()", links=[folder / library]
        )
    code = """
import sys, ops
print(ops.value(), "torch" in sys.modules)
import bindings
print(bindings.value(), sys.modules["torch"].ones(3).sum().item())
"""
    path = [SOURCE, tmp_path]
    assert "libtorch_cpu.so: cannot open" in run_python(torch_cpu(), code, path=path).stderr
    assert run_python(torch_cpu(), HOOK + code, path=path).stdout == "6 False\n6 3.0\n"


def test_load_library_is_covered(tmp_path):
    folder = tmp_path / "nvidia/cuda_runtime/lib"
    cudart = elf.library(folder / "libcudart.so.12", "int cudaCopy;")
    ops = elf.library(
        tmp_path / "ops.so", "extern int cudaCopy; int *p = &cudaCopy;", links=[cudart]
    )
    code = f"""
import torch
try:
    torch.ops.load_library({str(ops)!r})
except OSError:
    print("failed")
{HOOK}
torch.ops.load_library({str(ops)!r})
"""
    assert run_python(torch_cpu(), code, path=[SOURCE, tmp_path], check=True).stdout == "failed\n"


def test_torchvision_for_another_torch_says_so(tmp_path):
    """An environment of its own, which borrows torch, gets the hook from outside."""
    venv.create(tmp_path, symlinks=True)
    python = interpreter(tmp_path)
    (site_of(python) / "torch.pth").write_text(str(site_of(torch_cpu())))
    install(download("torchvision==0.24.1"), site_of(python))
    nativefix("hook", "install", "--python", python, check=True)
    error = run_python(python, "import torchvision").stderr.partition("\nRuntimeError: ")[2]
    assert error.startswith("operator torchvision::nms does not exist\nBefore that")
    assert "torchvision 0.24.1 was built for" in error
    assert "pip install" in error
