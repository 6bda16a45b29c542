"""The GPUs and the driver: those that the user describes, or this machine's."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from nativefix._errors import InputError
from nativefix._gpu.facts import AMD_INTEGRATED, AMD_WITH_FEATURES, DRIVER_BRANCHES
from nativefix._model.gpu import NO_ANSWER, Architecture, Machine
from nativefix._support.programs import capturing
from nativefix._support.text import text_if_any

DRIVER_TIMEOUT = 15.0
"""Seconds. A driver without persistence mode takes a few to wake a machine full of GPUs."""

_SYSFS = Path("/sys")
_SRAM_ECC_CAPABILITY = 0x04000000

# A driver can hang or crash, so it is asked in a child. Each answer is printed once it is known.
_ASK_DRIVER = """
import ctypes, os
cuda = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
def ask(function, *args):
    answer = ctypes.c_int()
    if function(ctypes.byref(answer), *args):
        os._exit(1)
    return answer.value
print("driver", ask(cuda.cuDriverGetVersion))
print("status", cuda.cuInit(0))
for number in range(ask(cuda.cuDeviceGetCount)):
    device = ask(cuda.cuDeviceGet, number)
    major, minor = (ask(cuda.cuDeviceGetAttribute, attribute, device) for attribute in (75, 76))
    print("gpu", 10 * major + minor)
os._exit(0)
"""


def machine(gpus: Iterable[str] = (), driver: str | None = None, detect: bool = False) -> Machine:
    """The machine that `--gpu` and `--driver` describe; with neither, this one if `detect`."""
    with detecting(gpus, driver, detect) as detected:
        return detected()


@contextmanager
def detecting(
    gpus: Iterable[str] = (), driver: str | None = None, detect: bool = True
) -> Iterator[Callable[[], Machine]]:
    """Start to wake the driver, and give a function that waits for what `machine` returns."""
    # sm_90a names code rather than a GPU, but there is no doubt which GPU is meant.
    named = dict.fromkeys(replace(parse_gpu(text), variant="") for text in gpus)
    described = Machine(tuple(named), None if driver is None else _parse_driver(driver))
    if described != Machine() or not detect:
        yield lambda: described
        return
    command = [sys.executable, "-I", "-S", "-u", "-c", _ASK_DRIVER]
    with ExitStack() as stack:
        answer = None
        with suppress(OSError):
            answer = stack.enter_context(capturing(command, timeout=DRIVER_TIMEOUT))
        yield lambda: _with_amds(_from_answer(answer) if answer else Machine())


def _with_amds(nvidia: Machine) -> Machine:
    found = dict.fromkeys([*nvidia.gpus, *amd_gpus(_SYSFS, os.environ)])
    return replace(nvidia, gpus=tuple(found))


def parse_gpu(text: str) -> Architecture:
    gpu = Architecture.parse(text.strip().lower())
    if gpu and gpu.vendor == "cuda" and not gpu.ptx:
        return gpu
    is_processor = gpu and 0x100 <= gpu.number <= 0xFFFF and not gpu.variant
    if gpu and is_processor and set(dict(gpu.features)) <= {"sramecc", "xnack"}:
        return gpu
    raise InputError(
        f"--gpu {text}: expected an architecture such as sm_89, gfx1100 or gfx90a:xnack-; "
        "`nvidia-smi --query-gpu=compute_cap --format=csv` or `rocminfo` prints it"
    )


def _parse_driver(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"([1-9][0-9]?)(?:\.([0-9]{1,2})(?:\.[0-9]+)?)?", text.strip()):
        return int(match[1]), int(match[2] or 0)
    # The driver's own version is as good, as far as the table reaches.
    match = re.fullmatch(r"([0-9]{3})(?:\.[0-9]+){0,2}", text.strip())
    branches = DRIVER_BRANCHES.values()
    if match and min(branches) <= int(match[1]) < max(branches) + 5:
        return max(cuda for cuda, branch in DRIVER_BRANCHES.items() if branch <= int(match[1]))
    raise InputError(
        f"--driver {text}: expected the CUDA version that the driver supports, such as 12.4; "
        "`nvidia-smi` prints it"
    )


def _from_answer(wait: Callable[[], subprocess.CompletedProcess[str]]) -> Machine:
    try:
        text = wait().stdout
    except subprocess.TimeoutExpired as expired:
        text = os.fsdecode(expired.stdout or "")
    version = re.search(r"(?m)^driver ([1-9]\d*)", text)
    status = re.search(r"(?m)^status (\d+)", text)
    return Machine(
        tuple(Architecture("cuda", int(each)) for each in re.findall(r"(?m)^gpu (\d+)", text)),
        divmod(int(version[1]) // 10, 100) if version else None,
        int(status[1]) if status else NO_ANSWER if version else 0,
    )


def amd_gpus(sysfs: Path, variables: Mapping[str, str]) -> list[Architecture]:
    """The target IDs of the GPUs that HIP would use, from the kernel driver's topology."""
    files = sysfs.glob("class/kfd/kfd/topology/nodes/[0-9]*/properties")
    listed = map(_properties, sorted(files, key=lambda file: file.parent.name.zfill(9)))
    nodes = [node for node in listed if node.get("gfx_target_version")]
    for name in ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        if re.fullmatch(r"[0-9]+(,[0-9]+)*", variables.get(name, "")):
            nodes = [nodes[i] for i in map(int, variables[name].split(",")) if i < len(nodes)]
    # Beside a graphics card, the processor's own GPU is not what people compute on.
    cards = [node for node in nodes if _processor(node, {}).name not in AMD_INTEGRATED]
    retries = text_if_any(sysfs / "module/amdgpu/parameters/noretry").strip() == "0"
    xnack = {"0": False, "1": True}.get(variables.get("HSA_XNACK", ""), retries)
    return [_target_id(node, _processor(node, variables), xnack) for node in cards or nodes]


def _properties(file: Path) -> dict[str, int]:
    """In a container, the GPUs of other containers are listed but unreadable."""
    pairs = re.findall(r"^(\w+) (\d+)$", text_if_any(file), re.MULTILINE)
    return {name: int(value) for name, value in pairs}


def _processor(node: Mapping[str, int], variables: Mapping[str, str]) -> Architecture:
    version = node["gfx_target_version"]
    major, minor, stepping = version // 10000, version // 100 % 100, version % 100
    override = variables.get("HSA_OVERRIDE_GFX_VERSION", "")
    if re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", override):
        major, minor, stepping = map(int, override.split("."))
    return Architecture("rocm", int(f"{major}{minor:x}{stepping:x}", 16))


def _target_id(node: Mapping[str, int], processor: Architecture, xnack: bool) -> Architecture:
    if processor.name not in AMD_WITH_FEATURES:
        return processor
    sramecc = bool(node.get("capability", 0) & _SRAM_ECC_CAPABILITY)
    return replace(processor, features=(("sramecc", sramecc), ("xnack", xnack)))
