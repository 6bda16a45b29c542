"""The libraries of torch, CUDA, ROCm and the GPU drivers.

A new CUDA major is one row of `CUDA`, and a new library one of `ROWS`.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Literal, Mapping

from .record import NamedTuple

Kind = Literal["torch", "driver", "cuda", "rocm"]
Vendor = Literal["cuda", "rocm"]

TORCH_FOLDER = "lib"
"""Inside torch's package, or inside an unpacked libtorch."""


class CudaMajor(NamedTuple):
    oldest_gpu: int
    """The lowest compute capability that it supports, like 75 for sm_75."""
    sonames: Mapping[str, tuple[int, ...]]
    """The toolkit's libraries whose sonames do not carry the major: their numbers, if any."""
    drivers: tuple[int, ...] = ()
    """For each minor version, the first NVIDIA driver that supports it."""
    pip_package: str = ""
    pip_folder: str = ""


_BEFORE_12 = {"nvtx": (1,), "nvJitLink": (), "cufile": ()}
CUDA = {
    9: CudaMajor(oldest_gpu=30, sonames=_BEFORE_12),
    10: CudaMajor(oldest_gpu=30, sonames=_BEFORE_12, drivers=(410, 418, 440)),
    11: CudaMajor(
        oldest_gpu=35,
        sonames={"cufft": (10,), "curand": (10,), "cusolver": (10, 11), **_BEFORE_12},
        drivers=(450, 455, 460, 465, 470, 495, 510, 515, 520),
        pip_package="nvidia-{package}-cu11",
        pip_folder="nvidia/{folder}",
    ),
    12: CudaMajor(
        oldest_gpu=50,
        sonames={"cufft": (11,), "curand": (10,), "cusolver": (11,), "nvtx": (1,), "cufile": (0,)},
        drivers=(525, 530, 535, 545, 550, 555, 560, 565, 570, 575),
        pip_package="nvidia-{package}-cu12",
        pip_folder="nvidia/{folder}",
    ),
    13: CudaMajor(
        oldest_gpu=75,
        sonames={
            "cufft": (12,),
            "curand": (10,),
            "cusolver": (12,),
            "cusparse": (12,),
            "nvtx": (),
            "cufile": (0,),
        },
        drivers=(580, 590, 595),
        pip_package="nvidia-{package}",
        pip_folder="nvidia/cu{cuda}",
    ),
}
CUDA_MAJORS = tuple(CUDA)
# The last folder in a package that is not called nvidia-*, in the toolkit's, and in the others.
_PIP_LEAVES = {
    "linux": ("lib", ("lib",), ("lib",)),
    "windows": ("bin", ("bin/x86_64", "bin"), ("bin/x86_64", "bin", "bin/x64")),
}

# cuDNN puts the names of its parts together at run time. Every release of a major has these.
PARTS = {
    ("cudnn", 8): ("ops_infer", "ops_train", "cnn_infer", "cnn_train", "adv_infer", "adv_train"),
    ("cudnn", 9): ("graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled"),
}
# pip's packages start at CUDA 11.7. The names of these libraries were others before that.
OLDEST_ON_PYPI = {"cusolver": (11,), "nvrtc": (11, 2), "nvrtc-builtins": (11, 7), "cupti": (11, 7)}
# The numbers of FFmpeg 4's libraries. Each major release adds one to all of them.
FFMPEG_4 = {
    **dict.fromkeys(("avcodec", "avformat", "avdevice"), 58),
    "avutil": 56,
    "avfilter": 7,
    "swscale": 5,
    "swresample": 3,
}


def cuda_row(major: int) -> CudaMajor:
    """A major that the table lacks is taken to be like the nearest one."""
    return CUDA[min(max(major, CUDA_MAJORS[0]), CUDA_MAJORS[-1])]


class Library(NamedTuple):
    """A library, whatever its version. Patterns have no capturing groups, and those for names
    spell out the first three letters.
    """

    key: str
    kind: Kind
    linux: str
    """A pattern for what stands between "lib" and ".so"."""
    windows: str
    """A pattern for what stands before the version and ".dll". Empty if there is no such DLL."""
    symbols: str = ""
    """A pattern for the start of the names that it exports."""
    vendor: Vendor | None = None
    """Whose GPUs it serves. Of torch's libraries, only a build for that vendor has it."""
    once_per_process: bool = False
    """It holds registries, so a second copy in a process is a second torch."""
    dependencies: tuple[str, ...] = ()
    """The keys of the libraries of its own package that it imports, in the order of loading."""
    companions: tuple[str, ...] = ()
    """The keys of the libraries that it opens by name, which must never be renamed."""
    vital: bool = False
    """The library whose companion this is can do nothing without it."""
    in_toolkit: bool = False
    """It is released with the CUDA toolkit, so its soname tells the CUDA major."""
    with_torch: tuple[str, ...] = ()
    """The binary formats in which every CUDA build of torch brings it."""
    package: str = ""
    """The middle of the name of its pip package."""
    package_major: int | None = None
    """The major version of that package, where the file's name may carry another number."""
    specifier: str = ""
    """The releases of that package that have the file, where not all of a major do."""
    dll_on_pypi: bool = True
    """A requirement can bring the DLL of a given name."""
    conda_package: str = ""
    own_package: tuple[str, str] | None = None
    """The name and folder of a pip package that is not called nvidia-*, with {cuda} in the name."""
    optional: bool = False
    """It is a back end or an accelerator, which the packages that can use it do without."""

    def numbers(self, cuda: int) -> tuple[int, ...]:
        """The first numbers of its sonames in the toolkits of a CUDA major."""
        return cuda_row(cuda).sonames.get(self.key, (cuda,)) if self.in_toolkit else ()

    def file_name(self, number: int, format: str) -> str:
        """For the first number of a soname. It suits the rows that are named after their files."""
        tail = "0_0" if self.key == "nvrtc" else ""
        names = {"elf": f"lib{self.key}.so.{number}", "pe": f"{self.key}64_{number}{tail}.dll"}
        return names[format]

    def pip_package(self, cuda: int) -> str | None:
        template = cuda_row(cuda).pip_package
        if not (self.package and template):
            return None
        if self.own_package:
            return self.own_package[0].format(cuda=cuda)
        own = f"nvidia-{self.package}-cu{cuda}"
        return template.format(package=self.package) if self.in_toolkit else own

    def pip_folders(self, cuda: int, system: str) -> tuple[str, ...]:
        """Where its pip package may put it, relative to a site folder."""
        if not self.pip_package(cuda):
            return ()
        plain, of_toolkit, of_others = _PIP_LEAVES[system]
        if self.own_package:
            return (self.own_package[1].replace("/lib", f"/{plain}"),)
        own = self.package.replace("-", "_")
        shared = cuda_row(cuda).pip_folder.format(folder=own, cuda=cuda)
        leaves = of_toolkit if self.in_toolkit else of_others
        roots = dict.fromkeys([shared] if self.in_toolkit else [f"nvidia/{own}", shared])
        return tuple(f"{root}/{leaf}" for root in roots for leaf in leaves)


def _row(key: str, **facts: Any) -> Library:
    """Unless a row says otherwise, files are named after the key, and conda's package lib*."""
    facts.setdefault("windows", facts.setdefault("linux", key).lower())
    if "package" in facts:
        facts.setdefault("conda_package", f"lib{facts['package']}")
    return Library(key, **facts)


_torch = partial(_row, kind="torch")
_driver = partial(_row, kind="driver", vendor="cuda")
_rocm = partial(_row, kind="rocm", vendor="rocm")
_nvidia = partial(_row, kind="cuda", vendor="cuda", with_torch=("elf", "pe"))
_toolkit = partial(_nvidia, in_toolkit=True)
_nvrtc = partial(_toolkit, package="cuda-nvrtc", conda_package="cuda-nvrtc")
_cudnn = partial(_nvidia, package="cudnn", conda_package="cudnn")
_add_on = partial(_nvidia, with_torch=(), optional=True)

# The first row that fits a name or a symbol wins, and wheels load libraries in this order.
ROWS = (
    _torch("c10", once_per_process=True),
    _torch("c10_cuda", vendor="cuda"),
    _torch("c10_hip", vendor="rocm"),
    _torch("torch", companions=("caffe2_nvrtc",)),
    _torch("torch_cpu", once_per_process=True),
    _torch(
        "torch_cuda",
        linux="torch_cuda(?:_cu|_cpp)?",
        vendor="cuda",
        companions=("caffe2_nvrtc", "torch_cuda_linalg"),
    ),
    _torch("torch_hip", vendor="rocm", companions=("caffe2_nvrtc",)),
    _torch("torch_xpu", linux="(?:torch|c10)_xpu"),
    _torch("torch_python"),
    _torch("torch_global_deps"),
    _torch("torch_cuda_linalg", windows="", vendor="cuda"),
    _torch("torch_nvshmem", windows="", vendor="cuda"),
    _torch("caffe2_nvrtc"),
    _torch("shm"),
    _driver("cuda", windows="nvcuda", symbols="cu[A-Z]"),
    _driver("nvml", linux="nvidia-ml", windows="nvml", symbols="nvml[A-Z]"),
    _driver("nvcuvid", symbols="cuvid[A-Z]"),
    _driver(
        "nvidia",
        linux="nvidia-[a-z0-9-]+|nvoptix|cudadebugger",
        windows="nvapi|nvencodeapi|nvofapi|nvoptix|nvfatbinaryloader|nvptxjitcompiler",
    ),
    _toolkit(
        "cudart", symbols="(?:__)?cuda[A-Z]", package="cuda-runtime", conda_package="cuda-cudart"
    ),
    _toolkit("cublasLt", symbols="cublasLt", package="cublas"),
    _toolkit("cublas", symbols="cublas[A-Z]", package="cublas", dependencies=("cublasLt",)),
    _toolkit("nvblas", package="cublas", dependencies=("cublasLt", "cublas")),
    _nvrtc("nvrtc", symbols="nvrtc[A-Z]", companions=("nvrtc-builtins",)),
    _nvrtc("nvrtc-builtins", vital=True, specifier="=={version}.*"),
    _toolkit("nvJitLink", symbols="(?:__)?nvJitLink", package="nvjitlink"),
    _toolkit("cufft", linux="cufftw?", symbols="cufft[A-Z]", package="cufft"),
    _toolkit("curand", symbols="curand[A-Z]", package="curand"),
    _toolkit("cusolver", linux="cusolver(?:Mg)?", symbols="cusolver[A-Z]", package="cusolver"),
    _nvidia(
        "cusparseLt",
        symbols="cusparseLt",
        with_torch=("elf",),
        package="cusparselt",
        package_major=0,
        conda_package="cusparselt",
    ),
    _toolkit("cusparse", symbols="cusparse[A-Z]", package="cusparse"),
    _toolkit(
        "cupti",
        symbols="cupti[A-Z]",
        package="cuda-cupti",
        dll_on_pypi=False,  # Each release has another name, like cupti64_2025.3.0.dll.
        conda_package="cuda-cupti",
    ),
    _toolkit("nvjpeg", symbols="nvjpeg[A-Z]", package="nvjpeg", with_torch=()),
    _toolkit("npp", linux="npp[a-z]+", symbols="npp[is]?[A-Z]", package="npp", with_torch=()),
    _toolkit(
        "nvtx",
        linux="nvToolsExt",
        package="nvtx",
        specifier="<12.9",
        dll_on_pypi=False,  # The wheels for Windows hold only headers.
        conda_package="cuda-nvtx",
    ),
    _toolkit(
        "cufile",
        linux="cufile(?:_rdma)?",
        windows="",
        symbols="cuFile[A-Z]",
        package="cufile",
        package_major=1,
    ),
    _cudnn("cudnn", symbols="cudnn[A-Z]", companions=("cudnn-part",)),
    _cudnn("cudnn-part", linux="cudnn_[a-z_]+"),
    _nvidia("nccl", windows="", symbols="p?nccl[A-Z]", package="nccl", conda_package="nccl"),
    _nvidia(
        "nvshmem",
        linux="nvshmem_host",
        windows="",
        symbols="nvshmem[xi]?_",
        package="nvshmem",
        conda_package="libnvshmem3",
    ),
    _add_on(
        "cutensor",
        linux="cutensor(?:Mg)?",
        symbols="cutensor[A-Z]",
        package="cutensor",
        own_package=("cutensor-cu{cuda}", "cutensor/lib"),
        conda_package="cutensor",
    ),
    _add_on(
        "tensorrt",
        linux="nvinfer(?:_plugin|_lean|_dispatch|_vc_plugin)?|nvonnxparser",
        package="tensorrt",
        own_package=("tensorrt-cu{cuda}-libs", "tensorrt_libs"),
        conda_package="libnvinfer",
    ),
    _rocm("hip", linux="amdhip64", windows="amdhip", symbols="(?:__)?hip[A-Z]"),
    *map(_rocm, ("hipblas", "hipblaslt", "hipfft", "hiprand", "hiprtc", "hipsolver", "hipsparse")),
    *map(_rocm, ("hipsparselt", "rocblas", "rocfft", "rocrand", "rocsolver", "rocsparse", "rccl")),
    *map(_rocm, ("MIOpen", "amd_comgr", "hsa-runtime64", "roctracer64", "roctx64", "rocm_smi64")),
)
LIBRARIES = {library.key: library for library in ROWS}
GPU_SYMBOL_PATTERN = "|".join(library.symbols for library in ROWS if library.symbols)
