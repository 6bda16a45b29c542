"""The part of a report that lists a scene's binaries."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from nativefix._commands.report import BinaryReport, GpuReport, LibraryReport
from nativefix._gpu.fatbin import sizes_of
from nativefix._model.gpu import spelled
from nativefix._model.load import Lookup, Module
from nativefix._scene.scene import Scene
from nativefix._scene.traits import cuda_major
from nativefix._support.text import dotted


def binary_reports(scene: Scene) -> Iterator[BinaryReport]:
    def place(module: Module) -> str:
        return scene.name_of(module) if scene.target.kind == "wheel" else str(module.path)

    @cache
    def library(lookup: Lookup) -> LibraryReport:
        return LibraryReport(
            lookup.name,
            place(lookup.module) if lookup.module else None,
            place(lookup.needed_by) if lookup.needed_by else "",
            str(lookup.reason or ""),
            tuple(f"{miss.path} ({miss.reason}): {miss.why}" for miss in lookup.tried),
            lookup.lazy,
        )

    for name, load in scene.loads.items():
        binary = load.root.binary
        gpu = binary.gpu
        toolkit = dotted(gpu.toolkit) if gpu.toolkit else None
        sizes = sizes_of(binary) if gpu.sass or gpu.ptx else {}
        yield BinaryReport(
            name,
            binary.format,
            binary.machine,
            cuda_major(binary),
            name not in scene.unused,
            tuple(map(library, load.libraries)),
            GpuReport(
                spelled(gpu.sass), spelled(gpu.ptx), spelled(gpu.amdgpu), toolkit, sizes=sizes
            ),
        )
