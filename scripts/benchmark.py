"""Measure nativefix beside auditwheel and delvewheel, and print the figures as Markdown.

scripts/benchmark sets up the tools and runs this. docs/benchmarks.md describes the method.
"""

import argparse
import compileall
import hashlib
import os
import platform
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import benchmark_inputs as inputs

from nativefix._support.workers import thread_count
from nativefix._wheel.zipreader import ZipReader

MEMORY_GOAL = 200

# Runs a module as `python -m` would. `ru_maxrss` would count the process that forked it.
_WITH_PEAKS = """
import atexit, resource, runpy, sys
def report():
    own = open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
    print("\\npeaks", own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
atexit.register(report)
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
"""

# Two runs of these imports differ by more than the hook costs, so it is timed from within.
# The standard modules that it shares with them are imported first.
_HOOKS_SHARE = """
import __future__, ctypes, importlib.util, mmap, re, typing
from time import thread_time as now
start = now()
import nativefix; nativefix.install()
spent = now() - start
def timed(function):
    def call(*args):
        global spent
        before = now()
        result = function(*args)
        spent += now() - before
        return result
    return call
from nativefix._runtime import hook
for name in "_prepare", "_is_torch_in_order", "_explain":
    setattr(hook, name, timed(getattr(hook, name)))
import numpy, torch, pandas, scipy.stats, scipy.signal, sklearn.ensemble
print(spent / (now() - start - spent))
"""


class Cost(NamedTuple):
    seconds: float
    cpu: float
    memory: float
    """The process's peak, in MB."""
    child_memory: float

    def times(self):
        return f"{self.seconds:.2f} s ({self.cpu:.2f})"

    def peaks(self):
        child = f" (child {self.child_memory:.0f})" if self.child_memory > self.memory else ""
        return f"{self.memory:.0f} MB{child}"


def execute(*command, env=None, statuses=(0,)):
    variables = {**os.environ, **(env or {})}
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{variables['PATH']}"
    words = [str(word) for word in command]
    result = subprocess.run(words, env=variables, capture_output=True, text=True, check=False)
    if result.returncode not in statuses:
        sys.exit(f"{' '.join(words)} failed:\n{result.stdout}{result.stderr}")
    return result


def run_once(module, *args, python=sys.executable, output=None, **options):
    if output:
        shutil.rmtree(output, ignore_errors=True)
    os.sync()  # Or this run would pay for writing back the last one's files.
    cpu, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    result = execute(python, "-c", _WITH_PEAKS, module, *args, **options)
    seconds = time.perf_counter() - start
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
    peaks = re.findall(r"^peaks (\d+) (\d+)", result.stderr, re.MULTILINE)[-1]
    return Cost(seconds, cpu, *(int(peak) * 1024 / 1e6 for peak in peaks))


def repair(output, *args):
    python = inputs.cache.no_torch()
    return run_once("nativefix", "repair", "--python", python, "-w", output, *args, output=output)


class Pairs:
    """Two commands that take turns, so that a change in the machine's speed meets both alike."""

    count = 5

    def __init__(self, first, second):
        costs = [(first(), second()) for _ in range(self.count)]
        self.first, self.second = (
            Cost(*map(statistics.median, zip(*each, strict=True)))
            for each in zip(*costs, strict=True)
        )
        self.ratios = [one.seconds / other.seconds for one, other in costs]
        self.ratio = statistics.median(self.ratios)

    def ratio_and_range(self):
        return f"{self.ratio:.1f}x, from {min(self.ratios):.1f} to {max(self.ratios):.1f}"


def floor(wheel):
    """The seconds that one thread takes to inflate and hash every member once."""

    def once():
        start = time.perf_counter()
        with wheel.open("rb") as stream:
            reader = ZipReader(wheel, stream)
            for entry in reader.entries:
                digest = hashlib.sha256()
                for block in reader.blocks(entry):
                    digest.update(block)
        return time.perf_counter() - start

    return min(once(), once())


def size_ratio(ours, theirs):
    """Leave out the libraries that only nativefix bundles, such as NVRTC's builtins."""

    def stem(info):
        return re.sub(r"-[0-9a-f]{8,}", "", info.filename.rpartition("/")[2]).partition(".")[0]

    with zipfile.ZipFile(ours) as our_zip, zipfile.ZipFile(theirs) as their_zip:
        shared = set(map(stem, their_zip.infolist()))
        libraries = [each for each in our_zip.infolist() if re.search(r"\.(so|dll)", each.filename)]
    extra = sum(each.compress_size for each in libraries if stem(each) not in shared)
    return (ours.stat().st_size - extra) / theirs.stat().st_size


def verdict(goals):
    missed = [goal for goal, met in goals.items() if not met]
    return f"**missed**: {', '.join(missed)}" if missed else "met"


def comparison(peer, pairs, speedup, least=None, size=None, goals=None):
    theirs, ours, ratio = pairs.first, pairs.second, pairs.ratio
    goals = {"speed": ratio >= speedup, "memory": ours.memory <= MEMORY_GOAL, **(goals or {})}
    return [
        f"{peer} {theirs.times()}",
        ours.times(),
        f"{pairs.ratio_and_range()} ({speedup}x)",
        f"{least:.2f} s" if least else "",
        theirs.peaks(),
        ours.peaks(),
        f"{size - 1:+.1%}" if size else "",
        verdict({**goals, "size": not size or size <= 1.02}),
    ]


def compare_repairs(folder, wheel, peer, peer_args, args, speedup, env=None, floors=None):
    their_folder, our_folder = folder / "theirs", folder / "ours"
    peer_args = ["repair", "-w", their_folder, *peer_args, wheel]
    theirs = partial(run_once, peer, *peer_args, output=their_folder, env=env)
    pairs = Pairs(theirs, partial(repair, our_folder, *args, wheel))
    (their_wheel,), (our_wheel,) = their_folder.glob("*.whl"), our_folder.glob("*.whl")
    least = floor(our_wheel)
    goals = {"floor": pairs.second.seconds <= floors * least} if floors else None
    return comparison(peer, pairs, speedup, least, size_ratio(our_wheel, their_wheel), goals)


def repair_xformers(folder):
    excludes = [f"--exclude={pattern}" for pattern in inputs.XFORMERS_EXCLUDES]
    return compare_repairs(folder, inputs.xformers(), "auditwheel", excludes, [], 20, floors=2)


def bundle_on_linux(library, folder):
    wheel, path = inputs.linux_user(folder, library)
    args, env = ["--cuda=bundle", "--add-path", path], {"LD_LIBRARY_PATH": str(path)}
    return compare_repairs(folder, wheel, "auditwheel", [], args, 4, env)


def bundle_for_windows(library, folder):
    wheel, path = inputs.windows_user(folder, library)
    search = ["--add-path", path]
    return compare_repairs(folder, wheel, "delvewheel", search, ["--cuda=bundle", *search], 3)


def show_xformers(_folder):
    wheel, python = inputs.xformers(), inputs.cache.no_torch()
    theirs = partial(run_once, "auditwheel", "show", wheel)
    ours = partial(run_once, "nativefix", "show", "--python", python, wheel, statuses=(0, 1))
    return comparison("auditwheel", Pairs(theirs, ours), 3, floor(wheel))


def slim_xformers(flags, share, folder):
    wheel = inputs.xformers()
    cost = run_once("nativefix", "slim", wheel, "-w", folder, *flags)
    reached = (folder / wheel.name).stat().st_size / wheel.stat().st_size
    goals = {
        "speed": cost.seconds <= 15,
        "memory": cost.memory <= MEMORY_GOAL,
        "size": reached <= share,
    }
    return [cost.times(), cost.peaks(), f"{reached:.0%} ({share:.0%})", verdict(goals)]


def doctor(environment, speedup, folder):
    python = environment()
    (folder / "import_torch.py").write_text("import torch")
    theirs = partial(run_once, "import_torch", python=python, env={"PYTHONPATH": str(folder)})
    ours = partial(run_once, "nativefix", "doctor", "--python", python)
    return comparison("`import torch`", Pairs(theirs, ours), speedup)


def milliseconds(statement, setup="pass", clock="perf_counter", **env):
    """The median time of a statement in a fresh interpreter whose bytecode is cached."""
    code = f"from time import {clock} as now\n{setup}\nt = now(); {statement}; print(now() - t)"
    env["PYTHONDONTWRITEBYTECODE"] = ""
    runs = [execute(inputs.cache.no_torch(), "-c", code, env=env).stdout for _ in range(21)]
    return 1000 * statistics.median(map(float, runs))


def start_up_row(cost, goal=10):
    return [f"{cost:.1f} ms", f"{goal} ms", verdict({"speed": cost <= goal})]


def hook(_folder):
    source = str(inputs.cache.ROOT / "src")
    cost = milliseconds(
        "import nativefix; nativefix.install()", clock="thread_time", PYTHONPATH=source
    )
    return start_up_row(cost, 3)


def swallowed_failure(folder):
    path = f"{inputs.broken_extension(folder)}{os.pathsep}{inputs.cache.ROOT / 'src'}"
    attempt = "exec('try: import broken\\nexcept ImportError: pass')"
    setup = "import re, typing, nativefix; nativefix.install()"
    return start_up_row(milliseconds(attempt, setup, "thread_time", PYTHONPATH=path), 20)


def share_of_imports(folder):
    python = inputs.scientific_stack(folder)
    variables = {"PYTHONPATH": str(inputs.cache.ROOT / "src"), "PYTHONDONTWRITEBYTECODE": ""}
    runs = [execute(python, "-c", _HOOKS_SHARE, env=variables).stdout for _ in range(12)]
    share = statistics.median(map(float, runs[1:]))
    return [f"{share:.2%}", "1%", verdict({"speed": share <= 0.01})]


def wheel_loader(folder):
    wheel, path = inputs.linux_user(folder, "NVRTC")
    repair(folder / "ours", "--cuda=depend", "--add-path", path, wheel)
    (repaired,) = (folder / "ours").glob("*.whl")
    costs = [
        milliseconds(
            "import demo._m",
            PYTHONPATH=f"{inputs.install(each, folder / name)}{os.pathsep}{path.parents[2]}",
            LD_PRELOAD=str(inputs.linux_library("NVRTC")),
        )
        for name, each in (("with", repaired), ("without", wheel))
    ]
    return start_up_row(costs[0] - costs[1])


def merged_loader(folder):
    wheels = []
    for wheel, python in inputs.builds_for_three_torches(folder):
        run_once("nativefix", "repair", wheel, "--python", python, "-w", wheel.parent / "ours")
        wheels += (wheel.parent / "ours").glob("*.whl")
    run_once("nativefix", "merge", *wheels, "-w", folder / "merged")
    (merged,) = (folder / "merged").glob("*.whl")
    torch = inputs.cache.site_packages(python)
    costs = [
        milliseconds(
            "import demo",
            "import torch",
            PYTHONPATH=f"{inputs.install(each, folder / name)}{os.pathsep}{torch}",
        )
        for name, each in (("with", merged), ("without", wheels[-1]))
    ]
    return start_up_row(costs[0] - costs[1])


def find(requirement, folder, *, cached):
    def once(cache):
        args = ["find", requirement, "--python", inputs.cache.torch_cuda12()]
        return run_once("nativefix", *args, env={"NATIVEFIX_CACHE_DIR": str(cache)}).seconds

    once(folder / "0")
    runs = (once(folder / str(0 if cached else 1 + x)) for x in range(Pairs.count))
    seconds = statistics.median(runs)
    return [f"{seconds:.1f} s", "5 s", verdict({"speed": seconds < 5})]


def growth(make, size, folder):
    repairs = []
    for each in (size, size // 10):
        (place := folder / str(each)).mkdir()
        wheel, args = make(place, each)
        repairs.append(partial(repair, place / "ours", *args, wheel))
    return growth_row(Pairs(*repairs), linear=10)


def several_wheels(folder):
    wheels = inputs.xformers_builds(folder, 4)
    ours = partial(repair, folder / "ours")
    return growth_row(Pairs(partial(ours, *wheels), partial(ours, wheels[0])), 4)


def growth_row(pairs, linear):
    large, small, ratio = pairs.first, pairs.second, pairs.ratio
    goals = {"linear time": ratio <= 1.25 * linear, "memory": large.memory <= MEMORY_GOAL}
    return [
        small.times(),
        large.times(),
        f"{pairs.ratio_and_range()} ({linear}x)",
        large.peaks(),
        verdict(goals),
    ]


TABLES = {
    (
        "Work | Peer (CPU) | nativefix (CPU) | Speed-up (goal) | Floor"
        " | Peer's memory | nativefix's memory | Size | Goals"
    ): {
        "`repair` xformers": repair_xformers,
        "`repair`, bundling NVRTC, Linux": partial(bundle_on_linux, "NVRTC"),
        "`repair`, bundling cuBLAS, Linux": partial(bundle_on_linux, "cuBLAS"),
        "`repair`, bundling NVRTC, Windows": partial(bundle_for_windows, "NVRTC"),
        "`repair`, bundling cuBLAS, Windows": partial(bundle_for_windows, "cuBLAS"),
        "`show` xformers": show_xformers,
        "`doctor`, torch with CUDA": partial(doctor, inputs.cache.torch_cuda, 2),
        "`doctor`, some 200 packages": partial(doctor, inputs.crowded_environment, 4),
    },
    "Smaller GPU code | Time (CPU) | Memory | Size (goal) | Goals": {
        "`slim` xformers": partial(slim_xformers, [], 0.75),
        "`slim --gpu sm_90` xformers": partial(slim_xformers, ["--gpu=sm_90"], 0.45),
    },
    "Start-up | Time | Goal | Goals": {
        "`import nativefix; nativefix.install()`": hook,
        "The hook's share of importing torch and the scientific stack": share_of_imports,
        "The hook on a failed import that is swallowed": swallowed_failure,
        "The loader in a repaired wheel": wheel_loader,
        "The loader in a merged wheel": merged_loader,
    },
    "Finding a release | Time | Goal | Goals": {
        "`find` torchvision, from metadata": partial(find, "torchvision", cached=False),
        "`find` xformers, from the cache": partial(find, "xformers", cached=True),
    },
}
SCALE_TABLES = {
    "`repair` of | Small (CPU) | Full (CPU) | Growth (linear) | Memory | Goals": {
        "A 2 GB wheel": partial(growth, inputs.many_megabytes, 2060),
        "A 4.4 GB member that is rewritten": partial(growth, inputs.huge_member, 4400),
        "20,000 members": partial(growth, inputs.many_members, 20_000),
        "500 bundled libraries": partial(growth, inputs.many_libraries, 500),
        "Four xformers wheels in one command": several_wheels,
    },
}


def machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    names = ("auditwheel", "delvewheel", "zlib-ng", "isal")
    tools = ", ".join(f"{name} {version(name)}" for name in names)
    processor = model[1] if model else platform.machine()
    return f"{thread_count()} cores of {processor}; Python {platform.python_version()}, {tools}."


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", action="store_true", help="measure the scale cases instead")
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows whose names hold this")
    parser.add_argument("--pairs", type=int, default=Pairs.count, help="runs of each command")
    args = parser.parse_args()
    Pairs.count = args.pairs
    compileall.compile_dir(inputs.cache.ROOT / "src", quiet=1)  # As pip has done for the peers.
    print(machine())
    for heading, rows in (SCALE_TABLES if args.scale else TABLES).items():
        chosen = {name: row for name, row in rows.items() if args.only.lower() in name.lower()}
        if chosen:
            print(f"\n| {heading} |\n|{'---|' * len(heading.split('|'))}", flush=True)
        for name, row in chosen.items():
            with tempfile.TemporaryDirectory(prefix="nativefix-benchmark-") as folder:
                print(f"| {' | '.join([name, *row(Path(folder))])} |", flush=True)


if __name__ == "__main__":
    main()
