"""The wheels to merge: their files, and the torch that each is for."""

from __future__ import annotations

import posixpath
import stat
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from nativefix._errors import BadFileError, NativefixError
from nativefix._model.binary import Binary
from nativefix._model.frozen import frozen
from nativefix._platforms.layout import binaries_to_load
from nativefix._scene.merged import is_merged
from nativefix._scene.target import Target
from nativefix._scene.traits import cuda_major, gpu_libraries, vendor
from nativefix._stacks.torch.labels import parse_label
from nativefix._stacks.torch.release import fit
from nativefix._support.grouping import grouped
from nativefix._support.output import writing_to
from nativefix._support.text import listing
from nativefix._wheel.archive import Wheel
from nativefix._wheel.contents import blocks_of

Bounds = tuple[tuple[int, ...], tuple[int, ...]]
"""The oldest and the newest torch, like (2, 9) or (2, 9, 1). An empty one is no bound."""


@frozen(eq=False)
class Input:
    wheel: Wheel
    target: Target

    def check(self) -> None:
        if is_merged(self.wheel.members):
            raise self.refusal("it is merged already; give the wheels that it was made from")
        for problem in self.wheel.record_problems:
            raise BadFileError(self.wheel.path, f"{problem}; repair it with --ignore-record")
        for name, damage in self.target.damaged.items():
            raise BadFileError(self.wheel.path, f"{name}: {damage}")
        if not self.target.manifest and any(
            name.startswith("_nativefix_") and name.endswith("/manifest.py") for name in self.files
        ):
            raise BadFileError(self.wheel.path, "its manifest is damaged, or of a later nativefix")

    def refusal(self, reason: str) -> NativefixError:
        return NativefixError(f"cannot merge {self.wheel.path}: {reason}")

    @cached_property
    def files(self) -> Mapping[str, str]:
        """The members that install into site-packages, by their path there."""
        members = (x for x in self.wheel.members if not x.startswith(f"{self.wheel.dist_info}/"))
        members = (x for x in members if not is_cached_bytecode(x))
        return {path: name for name in members if (path := self.wheel.site_path(name))}

    @cached_property
    def binaries(self) -> Mapping[str, Binary]:
        """Those that its system loads, by their path in site-packages."""
        members = self.target.members
        found = {path: members[name].binary for path, name in self.files.items() if name in members}
        return binaries_to_load(found, self.wheel.platforms)

    @cached_property
    def libraries_by_name(self) -> Mapping[str, Sequence[str]]:
        libraries = (path for path, binary in self.binaries.items() if not binary.is_program)
        return grouped(libraries, lambda x: self.binaries[x].key(posixpath.basename(x)))

    @cached_property
    def extensions(self) -> Sequence[str]:
        """The binaries that Python can import."""
        inits = {x: f"PyInit_{posixpath.basename(x).partition('.')[0]}" for x in self.binaries}
        return [x for x, init in inits.items() if init in self.binaries[x].exports_for([init])]

    def digest(self, path: str) -> str:
        return self.wheel.members[self.files[path]].sha256

    def read(self, path: str) -> bytes:
        return self.wheel.read(self.files[path])

    def extracted(self, member: str) -> Path:
        wheel = self.wheel
        entry = wheel.members[member].entry
        if member in wheel.binaries:
            file = wheel.whole_binary(member)
        else:
            file = wheel.scratch / f"member-{entry.offset}"
            with writing_to(wheel.scratch), file.open("wb") as stream:
                stream.writelines(blocks_of(wheel, entry))
        file.chmod(0o755 if entry.mode & stat.S_IXUSR else 0o644)
        return file

    @cached_property
    def entry_points(self) -> frozenset[str]:
        """Like "[console_scripts] tool=demo:main"."""
        member, group, found = f"{self.wheel.dist_info}/entry_points.txt", "", set()
        text = self.wheel.read(member) if member in self.wheel.members else b""
        for line in ("".join(x.split()) for x in text.decode(errors="replace").splitlines()):
            if line.startswith("["):
                group = line
            elif line and not line.startswith(("#", ";")):
                found.add(f"{group} {line}")
        return frozenset(found)

    @cached_property
    def sources(self) -> Mapping[str, bytes]:
        return {path: self.read(path) for path in self.files if path.endswith(".py")}

    @cached_property
    def torch_lines(self) -> list[Requirement]:
        return [line for line in self.wheel.requires if canonicalize_name(line.name) == "torch"]

    @cached_property
    def declared(self) -> SpecifierSet:
        """What its metadata asks of torch."""
        line = self.target.requirement("torch")
        return line.specifier if line else SpecifierSet()

    @property
    def torch_is_optional(self) -> bool:
        needs = self.target.manifest and self.target.manifest["torch"]
        return needs["optional"] if needs else not self.target.requirement("torch")

    @cached_property
    def bounds(self) -> Bounds:
        """An exact pin decides, then the manifest, the label and the binaries' symbols."""
        for clause in self.declared:
            if clause.operator == "==" and not clause.version.endswith("*"):
                return ((*Version(clause.version).release, 0, 0)[:3],) * 2
        needs = self.target.manifest and self.target.manifest["torch"]
        if needs and needs["minimum"]:
            return tuple(needs["minimum"]), tuple(needs["maximum"] or ())
        found = fit(self.binaries.values(), self.target.requirements, self.wheel.name)
        labelled = parse_label(Version(self.wheel.version).local or "").torch
        pinned = [x.version[:-2] for x in self.declared if x.operator == "=="]
        releases = [labelled] if labelled else [x for x in pinned if "." in x] or found.likely
        if not (releases or found.symbols):
            return (), ()
        if not releases or (len(releases) > 1 and not found.stable_abi):
            raise self.refusal(
                f"nothing in it tells which torch it is for ({found.doubt}); "
                "run `nativefix repair --python PATH` on it, with the torch that it was built with"
            )
        oldest = Version(releases[0]).release
        return oldest, () if found.stable_abi else oldest

    @cached_property
    def backend(self) -> str | None:
        """Like "cu12" or "rocm". None for a build without GPU code."""
        needs = self.target.manifest and self.target.manifest["torch"]
        if needs and (needs["cuda"] or needs["rocm"]):
            return f"cu{needs['cuda']}" if needs["cuda"] else "rocm"
        vendors = set(map(vendor, self.binaries.values()))
        label = parse_label(Version(self.wheel.version).local or "")
        if "rocm" in vendors or label.backend == "rocm":
            return "rocm"
        majors = set(filter(None, map(cuda_major, self.binaries.values())))
        if label.backend == "cuda" and len(majors) != 1:
            majors = {label.toolkit[0]}
        if len(majors) > 1:
            raise self.refusal(f"it has code for CUDA {listing(map(str, sorted(majors)))}")
        return f"cu{majors.pop()}" if majors else None

    @property
    def needs_backend(self) -> bool:
        """Whether it loads only beside a torch for the same GPUs."""
        if self.target.manifest:
            needs = self.target.manifest["torch"]
            return bool(needs and (needs["cuda"] or needs["rocm"]))
        needed = [name for binary in self.binaries.values() for name in binary.needed]
        linked = gpu_libraries(needed) or any("c10_" in name for name in needed)
        return bool(self.backend and linked)

    @property
    def name(self) -> str:
        """That of its folder in the merged wheel, like cu12-torch2.9."""
        oldest = ".".join(map(str, self.bounds[0]))
        return f"{self.backend or 'cpu'}-torch{oldest}"

    @property
    def built_for(self) -> str:
        oldest, newest = (".".join(map(str, bound)) for bound in self.bounds)
        reach = "" if oldest == newest else f" to {newest}" if newest else " or later"
        gpus = (self.backend or "").replace("cu", "CUDA ").replace("rocm", "ROCm")
        torch = f"torch {oldest}{reach}" if oldest else "any torch"
        return f"{torch} with {gpus}" if gpus else f"{torch} on the CPU"


class Inputs:
    """The files of all inputs, by their paths in site-packages."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.all = inputs
        self.paths = sorted({path for each in inputs for path in each.files})
        self.libraries = {x for each in inputs for y in each.libraries_by_name.values() for x in y}
        self.data = [x for x in self.paths if not x.endswith(".py") and x not in self.libraries]
        """Programs count as such."""
        for each in inputs:
            for path in sorted(self.libraries.intersection(each.files) - each.binaries.keys()):
                raise each.refusal(f"{path} is a library in another build, but not in this one")

    def having(self, path: str) -> list[Input]:
        return [each for each in self.all if path in each.files]

    def differs(self, path: str) -> bool:
        return len({each.digest(path) for each in self.having(path)}) > 1

    def is_uneven(self, path: str) -> bool:
        return len(self.having(path)) < len(self.all)


def is_cached_bytecode(member: str) -> bool:
    """It is left out, since it could stand in for a source that has changed."""
    return "__pycache__" in member.split("/")


def top_of(path: str) -> str:
    """The folder in site-packages that holds a file. Empty for one that lies there itself."""
    return path.partition("/")[0] if "/" in path else ""
