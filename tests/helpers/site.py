"""Site folders with a miniature torch that loads its libraries as the real one does."""

import os

from helpers.cache import no_torch
from helpers.elf import extension, library
from helpers.run import codes, nativefix_json, run_python

TORCH_INIT = """\
import ctypes, os
ctypes.CDLL(os.path.join(__path__[0], "lib", "libtorch_global_deps.so"), ctypes.RTLD_GLOBAL)
from torch import _C
"""


class Site:
    def __init__(self, folder, python=None):
        """Without the `python` whose site it is, the folder is put on PYTHONPATH."""
        self.folder = folder
        self.python = python
        self.variables = {}

    def write(self, name, text=""):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def record(self, name, files, version="1.0", requires=(), installer="pip"):
        info = f"{name.replace('-', '_')}-{version}.dist-info"
        headers = [
            f"Name: {name}",
            f"Version: {version}",
            *(f"Requires-Dist: {x}" for x in requires),
        ]
        self.write(f"{info}/METADATA", "\n".join(headers))
        self.write(f"{info}/INSTALLER", installer)
        rows = (f"{x.relative_to(self.folder)},,{x.stat().st_size}\n" for x in files if x.is_file())
        self.write(f"{info}/RECORD", "".join(rows))

    def gpu_library(self, name, source="", *flags, folder="nvidia/cu13/lib", **options):
        return library(self.folder / folder / name, source, *flags, **options)

    def torch(self, cuda="13.0", c10="", links=(), installer="pip", compiler="gcc"):
        """Return libc10. `c10` is its source; `links` are further libraries that torch loads."""
        lib = self.folder / "torch/lib"
        links = list(links)
        if cuda:
            links.append(
                self.gpu_library(f"libcudart.so.{cuda[:2]}", "int cudaMalloc() { return 0; }")
            )
            links.append(library(lib / "libc10_cuda.so"))
        rpath = ":".join(str(folder) for folder in {lib, *(each.parent for each in links)})
        library(lib / "libtorch_global_deps.so", links=links, rpath=rpath)
        core = library(lib / "libc10.so", c10, compiler=compiler)
        extension(lib.parent, "_C", links=[core], rpath=rpath)
        self.write("torch/__init__.py", TORCH_INIT)
        self.write(
            "torch/version.py", f"__version__ = '2.14.1'\ncuda: str = {cuda!r}\nhip = None\n"
        )
        self.record("torch", lib.parent.rglob("*"), "2.14.1", installer=installer)
        return core

    def package(self, *code, init="import torch\nfrom . import ext", requires=(), **options):
        """Install `demo`. The arguments are those of `extension`, for its module `ext`."""
        self.write("demo/__init__.py", init)
        module = extension(self.folder / "demo", "ext", *code, **options)
        self.record_package(requires)
        return module

    def package_with_nvrtc(self):
        """Its value is whether NVRTC, which it finds, can open the builtins that lie beside it."""
        name = self.gpu_library("libnvrtc-builtins.so.13.0").name
        source = f'#include <dlfcn.h>\nint nvrtcVersion() {{ return !!dlopen("{name}", 1); }}'
        nvrtc = self.gpu_library("libnvrtc.so.13", source)
        options = {"links": [nvrtc], "runpath": "$ORIGIN/../nvidia/cu13/lib"}
        self.package("int nvrtcVersion();", "nvrtcVersion()", init="from . import ext", **options)

    def record_package(self, requires=()):
        self.record("demo", (self.folder / "demo").rglob("*"), requires=requires)

    def run(self, code="import demo"):
        return run_python(self.python or no_torch(), code, env=self._environment())

    def nativefix(self, command, *args):
        python = self.python or no_torch()
        return nativefix_json(command, "--python", python, *args, env=self._environment())

    def verdict(self, *args):
        """The codes of doctor's errors, once it is shown that a real import agrees with them."""
        status, self.report = self.nativefix("doctor", *args)
        self.real = self.run()
        assert bool(status) == bool(self.real.returncode), (
            self.report["findings"],
            self.real.stderr,
        )
        return codes(self.report)

    def _environment(self):
        return {"PYTHONPATH": None if self.python else os.fspath(self.folder), **self.variables}
