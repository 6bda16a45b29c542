"""What the wheel's loader has to do before each binary, and when."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from nativefix._commands.repair.dependencies import Graph
from nativefix._commands.repair.pin import Pin
from nativefix._model.actions import AddOptions, Advice
from nativefix._model.findings import Finding
from nativefix._model.frozen import frozen
from nativefix._platforms.layout import Job, WheelLayout
from nativefix._scene.target import Target
from nativefix._scene.traits import is_extension, links_torch
from nativefix._support.text import listing

if TYPE_CHECKING:
    from nativefix._runtime.wheel_manifest import BinaryNeeds, TorchNeeds

_THROUGH_CTYPES = rb"DLL\(|LoadLibrary|load_library"
_PAST_CTYPES = rb"\.dlopen\(|load_lib_module\(|ffi\.load_module\("
"""cffi and TVM call the system's loader from C."""


@frozen
class Guards:
    pin: Pin
    graph: Graph
    layout: WheelLayout
    target: Target
    libraries_for: Callable[[Iterable[str]], list[str]]
    """From the names that a binary needs, to the GPU libraries that the loader opens for it."""
    preloads: Sequence[str]
    _torch_needs: dict[frozenset[str], TorchNeeds] = field(default_factory=dict)

    @property
    def _job(self) -> Job:
        return self.pin.rules.job

    @cached_property
    def openable(self) -> list[str]:
        """The members that the wheel's Python code may open."""
        return [member for member in self._job.binaries if _may_be_opened(self._job, member)]

    @cached_property
    def demanding(self) -> list[str]:
        """Those of them that need torch or a GPU library from another package."""
        closures = self.graph.closures
        return [x for x in self.openable if self._needs_torch(x) or self.libraries_for(closures[x])]

    @cached_property
    def by_path(self) -> dict[str, BinaryNeeds]:
        """Empty if no binary needs more than the wheel's own files, which open at import then."""
        if not self.demanding:
            return {}
        own = {member: self._files_of(member) for member in self.openable}
        for_all = set(self.preloads).difference(*own.values())
        binaries = {path: _only_preloaded(path) for path in sorted(for_all)}
        for member in self.openable:
            preloads = [path for path in self.preloads if path in for_all or path in own[member]]
            if member in self.demanding or preloads:
                binaries[self._job.wheel.site_path(member) or ""] = self._needs(member, preloads)
        return binaries

    def findings(self) -> Iterator[Finding]:
        unseen = [path for path, x in self.by_path.items() if x["at_import"] and x["links_torch"]]
        if unseen and not self._job.options.custom_patch:
            advice = "To choose the moment, write '# delvewheel: patch' where it is opened and add:"
            yield Finding(
                "unchecked",
                "warning",
                unseen[0],
                f"importing {self.target.name} will import torch first, and fail beside another",
                (f"{listing(unseen)} may be opened from C, where the loader cannot step in",),
                actions=(Advice(advice), AddOptions(("--custom-patch",))),
            )

    def _needs(self, member: str, preloads: list[str]) -> BinaryNeeds:
        closure = self.graph.closures[member]
        required = any(each.requirement for each in closure.values())
        if required or preloads:  # Nobody else would load these, so doubt is enough.
            no_opener = self._is_root_library(member) and not self._uses_ctypes
            at_import = no_opener or self._opens_unseen(member)
        else:
            at_import = self._links_torch(member) and self._opens_unseen(member)
        return {
            "torch": self._torch(member) if self._needs_torch(member) else None,
            "links_torch": self._links_torch(member),
            "libraries": self.libraries_for(closure),
            "preloads": preloads,
            "at_import": at_import,
        }

    def _needs_torch(self, member: str) -> bool:
        rules = self.pin.rules
        through_libraries = any(map(rules.from_torch, self.graph.closures[member]))
        return rules.uses_torch and (through_libraries or links_torch(self._job.binaries[member]))

    def _links_torch(self, member: str) -> bool:
        """Any other binary only borrows libraries from torch, and does not mind its release."""
        binaries = [self._job.binaries[member]]
        for each in self.graph.closures[member].values():
            if each.provider == "bundled":
                binaries.append(each.module.binary)
            elif each.member and each.member in self._job.binaries:
                binaries.append(self._job.binaries[each.member])
        return any(map(links_torch, binaries))

    def _torch(self, member: str) -> TorchNeeds:
        """A binary for the CPU, or for the stable ABI, asks for less than its neighbours do."""
        rules = self.pin.rules
        names = frozenset(filter(rules.from_torch, self.graph.closures[member]))
        if len(self.demanding) > 1 and not self.pin.fit.stable_abi:
            closure = (member, *(each.member for each in self.graph.closures[member].values()))
            own = {name: x for name, x in self._job.binaries.items() if name in closure}
            own_pin = Pin(replace(rules, job=replace(self._job, binaries=own)), names)
            if own_pin.rules.uses_torch and own_pin.fit.stable_abi:
                return own_pin.guard()
        if names not in self._torch_needs:
            pin = self.pin if names == self.pin.essential else Pin(rules, names)
            self._torch_needs[names] = pin.guard()
        return self._torch_needs[names]

    def _files_of(self, member: str) -> set[str | None]:
        """The paths of the wheel's own libraries that a binary brings in."""
        needs = self.graph.closures[member].values()
        sources = {each.module.binary.file for each in needs if each.provider == "bundled"}
        members = [copy.member for copy in self.layout.copies if copy.source in sources]
        members += (each.member for each in needs if each.member)
        return set(map(self._job.wheel.site_path, members))

    def _is_root_library(self, member: str) -> bool:
        linked = (
            each.member == member and not each.lazy
            for closure in self.graph.closures.values()
            for each in closure.values()
        )
        return not any(linked) and not is_extension(self.target.members[member])

    def _opens_unseen(self, member: str) -> bool:
        """Whether there is a sign that C code opens it, which no Python code can stand before."""
        if not self._is_root_library(member):
            return False
        name, key = member.rpartition("/")[2], self._job.platform.key
        others = (x for other, x in self._job.binaries.items() if other != member)
        named = (each for x in others for each in self._job.packager.names_opened_by(x))
        return self._goes_past_ctypes or any(key(x.rpartition("/")[2]) == key(name) for x in named)

    @cached_property
    def _uses_ctypes(self) -> bool:
        return self.target.mentions(_THROUGH_CTYPES)

    @cached_property
    def _goes_past_ctypes(self) -> bool:
        return self.target.mentions(_PAST_CTYPES)


def _only_preloaded(path: str) -> BinaryNeeds:
    """A library that nothing links has to be open by the time that Python asks for its name."""
    return {
        "torch": None,
        "links_torch": False,
        "libraries": [],
        "preloads": [path],
        "at_import": False,
    }


def _may_be_opened(job: Job, member: str) -> bool:
    """libtool leaves a project's own libraries in `.libs`."""
    folder = (job.wheel.site_path(member) or "").rpartition("/")[0]
    is_own = not job.is_bundled(member) or (
        folder.endswith("/.libs") and folder != job.library_folder
    )
    return is_own and bool(job.wheel.site_path(member)) and not job.binaries[member].is_program
