"""Compare `doctor`'s verdict on published packages with what a fresh process does.

    python scripts/compare_verdicts.py [WORD...]

Each pair is installed, most without dependencies, into a scratch copy of one of the tests'
environments. Words choose among the pairs. The machine must have no GPU driver. It downloads
about 8 GB.
"""

import re
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from helpers.cache import pip
from helpers.environments import compose
from helpers.run import nativefix_json, run_python
from helpers.trials import GPU_PARTS

CUPY, CTRANSLATE2, ONNXRUNTIME = (GPU_PARTS[x] for x in ("cupy", "ctranslate2", "onnxruntime"))
VISION = "import torchvision; torchvision.extension._assert_has_ops()"
LOADS = "import ctypes, glob, sys, torch; ctypes.CDLL(*glob.glob(sys.prefix + '/*/*/*/%s*.so')[:1])"
# With no GPU, its import would choose the library for the CPU.
BITSANDBYTES = LOADS % "bitsandbytes/libbitsandbytes_cuda128"
TENSORFLOW = """
    import ctypes, glob, sys, tensorflow
    file, *_ = glob.glob(sys.prefix + "/*/*/*/tensorflow/libtensorflow_framework.so.2")
    status = ctypes.c_size_t()
    ctypes.CDLL(file)._ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv(ctypes.byref(status))
    assert status.value < 2, "it cannot open its GPU libraries"  # A failure is a pointer.
"""
NVRTC = "from cuda.bindings import nvrtc; assert nvrtc.nvrtcVersion()[1]"

# The environment; the package, and then what it needs; code that passes only if it works.
PAIRS = [
    ("nv12", "cupy-cuda12x==14.0.1 cuda-pathfinder", CUPY),
    ("numpy", "cupy-cuda12x==14.0.1 cuda-pathfinder", CUPY),
    ("cu13", "ctranslate2==4.6.0 pyyaml setuptools<81", CTRANSLATE2),
    ("cu12", "ctranslate2==4.5.0 pyyaml setuptools<81", CTRANSLATE2),
    ("cpu", "ctranslate2==4.6.0 pyyaml setuptools<81", CTRANSLATE2),
    ("cu13", "onnxruntime-gpu==1.23.2", ONNXRUNTIME),
    ("numpy", "onnxruntime==1.23.2", "import onnxruntime"),
    ("nv12", "cuda-bindings==12.9.2 cuda-pathfinder", NVRTC),
    ("numpy", "cuda-bindings==12.9.2 cuda-pathfinder", NVRTC),
    ("nv12", "cuda-core==0.3.2", "import cuda.core.experimental"),  # Only --import sees it fail.
    ("numpy", "xgboost-cpu==3.0.5 scipy", "import xgboost"),
    ("numpy", "lightgbm==4.6.0 scipy", "import lightgbm"),
    ("numpy", "llvmlite==0.45.1", "import llvmlite.binding"),
    ("numpy", "av==14.2.0", "import av"),
    ("numpy", "decord==0.6.0", "import decord"),
    (
        "numpy",
        "pyopencl==2025.2.6 pytools siphash24 platformdirs typing-extensions",
        "import pyopencl",
    ),
    ("numpy", "nvtx==0.2.13", "import nvtx"),
    ("nv12", "faiss-gpu-cu12==1.12.0 packaging", "import faiss"),
    ("numpy", "faiss-gpu-cu12==1.12.0 packaging", "import faiss"),
    ("nv12", "cutensor-cu12==2.2.0", "import cutensor"),
    ("cpu", "torchvision==0.24.1 pillow", VISION),
    ("cu13", "torchvision==0.29.1 pillow", VISION),
    # It loads, but requires torch 2.9.0, and that is an error by design.
    ("cu12", "torchvision==0.24.0", VISION + "; raise SystemExit('passes, against its pin')"),
    ("cu12", "torchvision==0.25.0", VISION),
    ("cu12", "torchaudio==2.8.0", "import torchaudio"),
    ("cu12", "torchao==0.15.0", "import torchao"),
    ("cu13", "torchao==0.18.0", "import torchao"),
    ("cu12", "torchcodec==0.9.1", "import torchcodec"),
    ("cu12", "torchtext==0.18.0 tqdm", "import torchtext"),
    ("cu12", "bitsandbytes==0.48.2", BITSANDBYTES),
    ("cpu", "bitsandbytes==0.48.2 packaging", "import bitsandbytes"),
    ("cu12", "fastsafetensors==0.1.15", "import fastsafetensors.cpp"),
    ("cu12", "tensordict==0.10.0", "import tensordict"),
    ("cu12", "torchrl==0.10.0", "import torchrl"),
    ("cu12", "kornia-rs==0.1.9", "import kornia_rs"),
    ("cu12", "torch-memory-saver==0.0.9", LOADS % "torch_memory_saver_hook_mode_preload"),
    ("cpu", "sphericart-torch==2.0.4", "import sphericart.torch"),
    ("numpy", "pyarrow==14.0.2", "import pyarrow"),
    ("cu12", "apache-tvm-ffi==0.1.0", "import tvm_ffi"),
    ("cu13", "torch-c-dlpack-ext==0.1.5 packaging", "import torch_c_dlpack_ext"),
    ("numpy", "pynvvideocodec==3.0.0", "import PyNvVideoCodec"),
    ("cu12", "mooncake-transfer-engine==0.3.14", "import mooncake.engine"),
]
# These get their dependencies too. The first lacks NVIDIA's packages; the second misses them.
WHOLE = [
    ("empty", "tensorflow==2.22.1", TENSORFLOW),
    ("empty", "tensorflow[and-cuda]==2.16.1", TENSORFLOW),
    ("nv12", "tensorflow==2.22.1", TENSORFLOW),
    ("empty", "cuvs-cu12==26.10.0", "import cuvs.neighbors"),
    ("cu12", "tensordict==0.10.0 torch==2.9.1", "import tensordict"),
    ("cu12", "torchrl==0.10.0 torch==2.9.1", "import torchrl._torchrl"),
    ("cu12", "ctransformers==0.2.27", "import ctransformers"),
    ("cu12", "open3d==0.20.0", "import open3d"),
]


def compare(base: str, requirements: str, code: str) -> bool:
    name = re.split(r"==|\[", requirements)[0]
    with tempfile.TemporaryDirectory() as folder:
        python = compose(Path(folder), base)
        options = ["--no-compile", "--only-binary=:all:"]
        options += [] if (base, requirements, code) in WHOLE else ["--no-deps"]
        pip("install", *options, *requirements.split(), python=python)
        real = run_python(python, code, timeout=300)
        _, report = nativefix_json("doctor", "--python", python)
    status = next((x["status"] for x in report["packages"] if x["name"] == name), "not listed")
    # A package may be left with its CPU part, which an import alone does not show.
    tries_gpu = code in (CUPY, CTRANSLATE2, ONNXRUNTIME, BITSANDBYTES, NVRTC, TENSORFLOW)
    is_sound = status in ("works", "not listed") or (status == "cpu-only" and not tries_gpu)
    agrees = is_sound == (real.returncode == 0)
    outcome = "".join(real.stderr.strip().splitlines()[-1:]) if real.returncode else "passes"
    print(
        f"{'ok' if agrees else 'DIFFERS'}  {base} {requirements.split()[0]}: {status}; {outcome}",
        flush=True,
    )
    for finding in report["findings"]:
        print(f"      {finding['severity']}: {finding['message']}", flush=True)
    return agrees


def main(words: list[str]) -> int:
    chosen = [x for x in PAIRS + WHOLE if not words or any(word in x[1] for word in words)]
    results = [compare(*pair) for pair in chosen]
    print(f"{sum(results)} of {len(results)} agree")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
