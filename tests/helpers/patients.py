"""Small environments to break and cure: a miniature torch, and a folder of wheels as the index."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

from helpers.cache import cached, interpreter, site_packages
from helpers.elf import EXTENSION_SUFFIX, extension, library
from helpers.index import unconfigured
from helpers.programs import path_with_uv, uv
from helpers.run import nativefix, nativefix_json, run, run_python
from helpers.site import TORCH_INIT
from helpers.wheel import make_wheel

GENERATIONS = {"2.13.0": "_ZN3c103oldEv", "2.14.1": "_ZN3c103newEv"}
"""The one symbol that each miniature torch exports."""


def _binaries():
    def make(folder):
        library(folder / "libtorch_global_deps.so")
        for cuda in ("12", "13"):
            runtime = library(folder / cuda / f"libcudart.so.{cuda}")
            rpath = "$ORIGIN:$ORIGIN/../../nvidia/cuda_runtime/lib"
            library(folder / cuda / "libtorch_global_deps.so", links=[runtime], rpath=rpath)
        for version, symbol in GENERATIONS.items():
            core = library(folder / version / "libc10.so", f"int {symbol}() {{ return 42; }}")
            extension(folder / version, "_C", links=[core], rpath="$ORIGIN/lib")
            extension(folder / version, "ext", f"int {symbol}();", f"{symbol}()", links=[core])

    return cached(f"patients-3{EXTENSION_SUFFIX}", make)


def contents(prefix):
    """Every file and folder, but for bytecode."""
    found = {}
    for parent, folders, files in os.walk(prefix):
        folders[:] = [name for name in folders if name != "__pycache__"]
        found[Path(parent)] = None
        for file in (Path(parent, name) for name in files):
            status = file.lstat()
            is_small = status.st_size < 1 << 16 and not file.is_symlink()
            digest = hashlib.sha256(file.read_bytes()).hexdigest() if is_small else None
            found[file] = (status.st_size, status.st_mode, digest)
    return found


class Patient:
    """A virtual environment that pip or uv manages, with the miniature torch 2.14.1."""

    def __init__(self, folder, installer="pip", name="env", base=None):
        """With a `base` interpreter in place of the tests' own, it starts without torch."""
        self.folder, self.prefix, self.index = folder, folder / name, folder / "index"
        self.python = interpreter(self.prefix)
        self.index.mkdir(parents=True)
        self.variables = {
            **unconfigured(),
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": self.index,
            "UV_FIND_LINKS": self.index,
            "UV_OFFLINE": "1",
            "UV_CACHE_DIR": folder / "uv",
            "PATH": path_with_uv(),
            "NATIVEFIX_CACHE_DIR": folder / "cache",
        }
        if installer == "uv":
            self._uv("venv", "--python", base or sys.executable, self.prefix)
        else:
            run(base or sys.executable, "-m", "venv", "--without-pip", self.prefix, check=True)
        self.site, self._installer = site_packages(self.python), installer
        if base is None:
            self.install(self.torch("2.14.1"))

    def torch(self, version, cuda=None, runtime=None):
        """`runtime` is a requirement that brings its CUDA runtime, which it otherwise holds."""
        built = _binaries() / version.partition("+")[0]
        files = {
            "torch/__init__.py": TORCH_INIT,
            "torch/version.py": f"__version__ = {version!r}\ncuda: str = {cuda!r}\nhip = None\n",
            f"torch/_C{EXTENSION_SUFFIX}": built / f"_C{EXTENSION_SUFFIX}",
            "torch/lib/libc10.so": built / "libc10.so",
            "torch/lib/libtorch_global_deps.so": built.parent / "libtorch_global_deps.so",
        }
        for file in (built.parent / cuda[:2]).iterdir() if cuda else ():
            if not (runtime and "cudart" in file.name):
                files[f"torch/lib/{file.name}"] = file
        return make_wheel(self.index, files, "torch", version, requires=filter(None, [runtime]))

    def runtime(self, name, version):
        library = _binaries() / "12/libcudart.so.12"
        files = {f"nvidia/cuda_runtime/lib/{library.name}": library}
        return make_wheel(self.index, files, name, version)

    def publish(self, name, version, *, torch="2.14.1", requires=(), code=""):
        """A wheel whose extension was built for that torch. With None, it is pure Python."""
        files = {f"{name}/__init__.py": f"VERSION = {version!r}\n{code}"}
        if torch:
            files[f"{name}/__init__.py"] += "\nimport torch\nfrom .ext import value\n"
            files[f"{name}/ext{EXTENSION_SUFFIX}"] = _binaries() / torch / f"ext{EXTENSION_SUFFIX}"
        files[f"{name}/only_in_{version.replace('.', '_')}.py"] = ""
        files[f"{name}-{version}.data/scripts/{name}-{version}"] = "#!python\n"
        return make_wheel(self.index, files, name, version, requires=requires)

    def install(self, *wheels):
        """uv is far quicker than pip, and leaves the same files but for its name."""
        pins = ["{}=={}".format(*wheel.name.split("-")[:2]) for wheel in wheels]
        self._uv("pip", "install", "--python", self.python, "--no-index", "--no-deps", *pins)
        for file in self.site.glob("*.dist-info/INSTALLER"):
            file.write_text(self._installer)

    def fix(self, *words, **options):
        return nativefix_json("fix", "--python", self.python, *words, env=self.variables, **options)

    def fix_text(self, *words, **options):
        options.setdefault("input", None if "stdin" in options else "")
        return nativefix("fix", "--python", self.python, *words, env=self.variables, **options)

    def version_of(self, name):
        """As a fresh process imports it. None if that fails."""
        result = run_python(self.python, f"import {name}; print({name}.VERSION)")
        return None if result.returncode else result.stdout.strip()

    def contents(self):
        return contents(self.prefix)

    def go_offline(self):
        shutil.rmtree(self.index)
        shutil.rmtree(self.folder / "cache", ignore_errors=True)

    def _uv(self, *words):
        run(uv(), *words, "--link-mode=copy", env=self.variables, check=True)


def changes(result):
    return [(each["kind"], each["name"], each["new"]) for each in result["changes"]]
