"""Environments of published packages that do not work, and the check that one `fix` cures each."""

import sys
from typing import NamedTuple

from helpers.cache import CACHE, site_packages
from helpers.environments import compose
from helpers.patients import contents
from helpers.programs import path_with_uv, uv
from helpers.run import nativefix_json, run, run_python
from helpers.trials import GPU_PARTS, ffmpeg_7


class Case(NamedTuple):
    base: str
    packages: str
    proof: str
    """Code that fails before the fix and passes after it. It needs no driver."""
    changed: str
    """What the plan must change. Dependencies that the environment lacks may come on top."""
    gpu: str = "sm_90"
    without: tuple[str, ...] = ()
    """Packages to take out of the base."""


CTRANSLATE2, ONNXRUNTIME, CUPY, JAX, XFORMERS = (
    GPU_PARTS[name] for name in ("ctranslate2", "onnxruntime", "cupy", "jax", "xformers")
)
NVRTC, CUFFT = "nvidia-cuda-nvrtc-cu12", "nvidia-cufft-cu12"
PASCAL = "import torch, torchvision, torchaudio; assert 'sm_60' in torch._C._cuda_getArchFlags()"
TORCHAO = "import torchao; assert 'torchao/_C.abi3.so' in open('/proc/self/maps').read()"
JAX_PACKAGES = "jax jaxlib jax-cuda12-plugin jax-cuda12-pjrt ".replace(" ", "==0.8.1 ")
PANDAS = "pandas==2.0.3 python-dateutil==2.9.0.post0 pytz==2025.2 six==1.17.0"
NUMPY_1 = "scipy==1.10.1 faiss-cpu==1.7.4 opencv-python-headless==4.8.1.78 packaging==25.0"

CASES = {
    "ctranslate2-out-of-sight": Case("nv12", "ctranslate2==4.9.4", CTRANSLATE2, "hook"),
    "onnxruntime-out-of-sight": Case("nv12", "onnxruntime-gpu==1.23.2", ONNXRUNTIME, "hook"),
    "cupy-out-of-sight": Case("nv12", "cupy-cuda12x==13.6.0", CUPY, "hook"),
    "cupy-without-nvrtc": Case("nv12", "cupy-cuda12x==13.6.0", CUPY, NVRTC, without=(NVRTC,)),
    "ctranslate2-for-cudnn-8": Case("nv12", "ctranslate2==4.4.0", CTRANSLATE2, "ctranslate2"),
    "jax-without-libraries": Case(
        "numpy", JAX_PACKAGES + "scipy==1.16.3", JAX, "nvidia-cudnn-cu12"
    ),
    "jax-without-cufft": Case("nv12", JAX_PACKAGES + "scipy==1.16.3", JAX, CUFFT, without=(CUFFT,)),
    "onnxruntime-for-cuda-13": Case(
        "cu12", "onnxruntime-gpu==1.32.0", ONNXRUNTIME, "onnxruntime-gpu"
    ),
    "cupy-for-cuda-13": Case("cu12", "cupy-cuda13x==14.2.0", CUPY, "cupy-cuda12x"),
    "onnxruntime-overwritten": Case(
        "cu12", "onnxruntime-gpu==1.23.2 onnxruntime==1.23.2", ONNXRUNTIME, "onnxruntime"
    ),
    "torchvision": Case("cu12", "torchvision==0.23.0", "import torchvision", "torchvision"),
    "torchcodec": Case("cu12", "torchcodec==0.7.0", "import torchcodec", "torchcodec"),
    # The main library of its releases for this torch has code for sm_80 and sm_86 alone.
    "torchao": Case("cu12", "torchao==0.14.1", TORCHAO, "torchao", gpu="sm_86"),
    "scipy": Case("cu12", "scipy==1.10.1", "import scipy.linalg, scipy.spatial", "scipy"),
    "pandas": Case("cu12", "pandas==2.0.3", "import pandas", "pandas"),
    "numpy-1": Case(
        "cu12", f"{NUMPY_1} {PANDAS}", "import scipy.spatial, pandas, faiss, cv2", "numpy"
    ),
    "bitsandbytes": Case("cu12", "bitsandbytes==0.45.0", "import bitsandbytes", "bitsandbytes"),
    "old-gpu": Case("cu12", "", PASCAL, "torch torchvision torchaudio", gpu="sm_61"),
    "xformers": Case("cu12", "xformers==0.0.32.post2", XFORMERS, "xformers"),
}

TOGETHER = {
    "built-for-others": (
        *("torchvision", "torchcodec", "bitsandbytes", "xformers"),
        *("onnxruntime-for-cuda-13", "cupy-for-cuda-13"),
    ),
    "out-of-sight": (
        *("ctranslate2-out-of-sight", "onnxruntime-out-of-sight", "cupy-out-of-sight"),
        "jax-without-cufft",
    ),
    "untidy": (
        *("ctranslate2-for-cudnn-8", "cupy-without-nvrtc"),
        *("onnxruntime-overwritten", "numpy-1"),
    ),
}
"""Faults that can share an environment, which saves most of the imports."""
LARGE = ("jax-without-libraries", "old-gpu")
"""Their cures download gigabytes that no other test needs."""


def break_and_cure(names, installer, folder, cache=CACHE / "find"):
    """Put the faults of the named cases into the first one's base. Return what `fix` reports."""
    cases = [CASES[name] for name in names]
    packages = [package for each in cases for package in each.packages.split()]
    expected = {name for each in cases for name in each.changed.split()}
    case = cases[0]
    prefix = folder / "env"
    if installer == "uv":
        run(uv(), "venv", "--python", sys.executable, prefix, check=True)
        made_by_uv = (prefix / "pyvenv.cfg").read_text()
    python = compose(prefix, case.base, *packages)
    # Even with nothing to do, uv leaves the lock file that every environment of its own has.
    without = [name for each in cases for name in each.without] or ["absent"]
    run(uv(), "pip", "uninstall", "--python", python, *without, check=True)
    if installer == "uv":
        (prefix / "pyvenv.cfg").write_text(made_by_uv)
    variables = {"PATH": path_with_uv(), "NATIVEFIX_CACHE_DIR": cache}
    if "torchcodec" in names:
        variables["LD_LIBRARY_PATH"] = ffmpeg_7()
    fix = ["fix", "--python", python, "--gpu", case.gpu]
    for each in cases:
        assert run_python(python, each.proof, env=variables).returncode, f"{each} is not broken"
    before = contents(prefix)

    status, result = nativefix_json(*fix, "--yes", env=variables)
    assert status == 0, result
    changed = {"hook" if x["kind"] == "hook" else x["name"] for x in result["changes"]}
    assert changed >= expected, result["changes"]
    reinstalled = {each["name"] for each in result["changes"] if each["kind"] == "reinstall"}
    assert not any(name.startswith("nvidia-") for name in reinstalled), reinstalled
    assert ("torch" in changed) == ("torch" in expected), changed
    for each in cases:
        run_python(python, each.proof, env=variables, check=True)
    new = [x["name"] for x in result["changes"] if x["kind"] in ("install", "reinstall")]
    records = (site_packages(python).glob(f"{x.replace('-', '_')}-*/INSTALLER") for x in new)
    assert {x.read_text().strip() for each in records for x in each} <= {installer}

    assert nativefix_json(*fix, "--undo", env=variables)[0] == 0
    assert not (differences := contents(prefix).items() ^ before.items()), differences
    return result
