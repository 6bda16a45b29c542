"""The torch releases that binaries were built for, read from the symbols that they import.

Sets of releases are the index's bit masks, with a bit for each patch release: a minor release
fits only if one of its patch releases exports every symbol.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from nativefix._core.catalog import identify, kind_of
from nativefix._core.symbols import may_be_torch_symbol
from nativefix._model.binary import Binary, Format, Import
from nativefix._model.frozen import frozen
from nativefix._stacks.torch import index as torch_index
from nativefix._stacks.torch.index import Release, describe, index
from nativefix._stacks.torch.labels import parse_label
from nativefix._support.signatures import differs_only_in_string_abi, stem, string_abi
from nativefix._support.text import count

_C_INTERFACE = ("aoti_torch_", "torch_")
_MAX_OVERLOADS = 2000


@frozen
class Fit:
    """Releases are minor releases like "2.9", oldest first."""

    symbols: tuple[str, ...] = ()
    """What the binaries import from torch. If nothing, no other field has anything to say."""
    releases: tuple[str, ...] = ()
    """Those that export every symbol, in a build with the binaries' string ABI."""
    likely: tuple[str, ...] = ()
    """What the other evidence leaves of `releases`."""
    doubt: str = ""
    """Why `likely` is not one certain answer, as a clause for people."""
    unknown: tuple[str, ...] = ()
    """Symbols that no release in the index has."""
    newer_than_index: bool = False
    stable_abi: bool = False
    """They use only torch's C interface, so every release from `likely[0]` on will do."""
    cxx11_abi: bool | None = None
    other_abi: tuple[str, ...] = ()
    """Those that have every symbol, but whose wheels on PyPI use the other string ABI."""


def torch_imports(binary: Binary) -> tuple[str, ...]:
    """The symbols that a binary cannot work without, and expects from torch."""
    return tuple(dict.fromkeys(each.name for each in _imports(binary)))


def releases_in_either_abi(symbol: str, format: Format) -> tuple[str, ...]:
    """The minor releases that have a symbol's declaration, whichever string ABI they use."""
    return index().minors(index().mask(symbol, format) | _twins(symbol, format))


def fit(
    binaries: Iterable[Binary],
    requires: Iterable[Requirement] = (),
    name: str | None = None,
    version: str | None = None,
) -> Fit:
    """Find the releases for binaries that load together; the rest is their package's metadata."""
    # A copy of torch that a repair tool has bundled says nothing about the extension.
    own = [binary for binary in binaries if kind_of(binary.soname or "") != "torch"]
    imports = [(binary, each) for binary in own for each in _imports(binary)]
    if not imports:
        return Fit()
    abi = _string_abi(imports)
    masks, absent = _look_up(imports, own)
    symbols = tuple(masks)
    if not symbols:
        return Fit()
    everything = (1 << len(index().versions)) - 1
    declared = everything
    for mask in filter(None, masks.values()):
        declared &= mask
    stable = all(symbol.startswith(_C_INTERFACE) for symbol in symbols)
    # Every release has had builds with the C++11 ABI, but those with the old one have ceased.
    exported = (
        0 if absent else declared & _where(lambda each: abi is not False or not each.cxx11_abi)
    )
    foreign = 0 if absent else declared & _where(lambda each: abi not in (None, each.cxx11_abi))
    likely = exported
    for evidence in _evidence(own, tuple(requires), name, str(version or ""), stable, ~foreign):
        likely = likely & evidence or likely
    newest = 1 << (len(index().versions) - 1)
    result = Fit(
        symbols=symbols,
        releases=index().minors(exported),
        likely=index().minors(likely),
        unknown=tuple(symbol for symbol, mask in masks.items() if not mask),
        # If the other symbols fit the oldest release too, it may as well be older than the index.
        newer_than_index=absent and bool(declared & newest) and (stable or not declared & 1),
        stable_abi=stable,
        cxx11_abi=abi,
        other_abi=index().minors(foreign),
    )
    return replace(result, doubt=_doubt(result))


def _imports(binary: Binary) -> list[Import]:
    if binary.binds_by_library:
        return [each for each in binary.imports if kind_of(each.library or "") == "torch"]
    found = [each for each in binary.imports if not each.weak and may_be_torch_symbol(each.name)]
    if any(kind_of(name) == "torch" for name in binary.needed):
        return found
    # Anyone can name a C function torch_something.
    return [each for each in found if each.name.startswith("_Z") or index().mask(each.name, "elf")]


def _string_abi(imports: Sequence[tuple[Binary, Import]]) -> bool | None:
    """What torch's symbols show; failing that, what the same binaries take from libstdc++."""
    shown = {string_abi(each.name) for _, each in imports} - {None}
    if not shown:
        binaries = {binary for binary, each in imports if each.name.startswith("_Z")}
        names = (each.name for binary in binaries for each in binary.imports)
        shown = {string_abi(name) for name in names if re.match(r"_ZNK?S", name)} - {None}
    return shown.pop() if len(shown) == 1 else None


def _look_up(
    imports: Sequence[tuple[Binary, Import]], binaries: Sequence[Binary]
) -> tuple[dict[str, int], bool]:
    """Each symbol's releases, and whether the index lacks one that it ought to know."""
    masks: dict[str, int] = {}
    absent = False
    own = _their_own(imports, binaries)
    # In sorted order, each block of the index is expanded once.
    for binary, symbol in sorted(imports, key=lambda pair: pair[1].name):
        if symbol.name in masks or (symbol.name in own and not symbol.library):
            continue
        masks[symbol.name] = mask = _declaring(symbol.name, binary.format)
        absent = absent or (not mask and _is_covered(binary, symbol))
    return masks, absent


@lru_cache(maxsize=10_000)
def _declaring(symbol: str, format: Format) -> int:
    """The releases that have a symbol in either string ABI. One repair asks several times."""
    # The C interface is the same on Linux, where the index has the CUDA libraries too.
    mask = index().mask(symbol, format) or index().mask(symbol, "elf")
    in_both = len({release.cxx11_abi for release in index().select(mask)}) == 2
    return mask if in_both else mask | _twins(symbol, format)


def _their_own(imports: Sequence[tuple[Binary, Import]], binaries: Sequence[Binary]) -> set[str]:
    """Packages put code of their own into torch's namespaces, and ELF does not say whose it is."""
    names = {symbol.name for _, symbol in imports if not symbol.library and len(binaries) > 1}
    exports = (binary.exports_for(names) for binary in binaries if names)
    return {name for each in exports for name in names if name in each}


def _twins(symbol: str, format: Format) -> int:
    """The releases that have the same declaration in the other string ABI."""
    if not symbol.startswith("_Z"):
        return 0
    mask = 0
    for name, releases in islice(index().starting_with(stem(symbol), format), _MAX_OVERLOADS):
        if differs_only_in_string_abi(symbol, name):
            mask |= releases
    return mask


def _is_covered(binary: Binary, symbol: Import) -> bool:
    """Whether the index was made from the kind of build that a symbol comes from."""
    names = [symbol.library] if binary.binds_by_library and symbol.library else binary.needed
    libraries = [identity.library for identity in map(identify, names) if identity]
    return binary.machine == "x86_64" and not any(
        each.kind == "rocm"
        or (each.kind == "torch" and each.key not in torch_index.LIBRARIES[binary.format])
        for each in libraries
    )


def _where(test: Callable[[Release], bool]) -> int:
    return sum(1 << bit for bit, release in enumerate(index().versions) if test(release))


def _matching(specifiers: object) -> int:
    # torch==2.8.0+cu128 names a release as well as torch==2.8.0 does.
    public = SpecifierSet(re.sub(r"\+[^,]*", "", str(specifiers)))
    return _where(lambda release: release.version in public)


def _evidence(
    binaries: Sequence[Binary],
    requires: Sequence[Requirement],
    name: str | None,
    version: str,
    stable: bool,
    same_abi: int,
) -> Iterator[int]:
    """The releases that each piece of evidence allows, the strongest first."""
    for requirement in requires:
        if canonicalize_name(requirement.name) == "torch" and not requirement.marker:
            yield _matching(requirement.specifier)
    if stable:
        yield _matching(torch_index.STABLE_ABI)
        return
    public, _, label = version.partition("+")
    if labelled := parse_label(label).torch:
        yield _matching(f"=={labelled}.*")
    if (project := canonicalize_name(name or "")) in ("torchvision", "torchaudio"):
        series = ".".join(public.split(".")[:2]) + "."
        yield _where(lambda release: (getattr(release, project) or "").startswith(series))
    for major in _cuda_majors(binaries):
        yield _matching(torch_index.CUDA_BUILDS.get(major, ""))
    yield same_abi


def _cuda_majors(binaries: Sequence[Binary]) -> list[int]:
    identities = (identify(name) for binary in binaries for name in binary.needed)
    majors = {each.cuda[0] for each in identities if each and len(each.cuda) == 1}
    return sorted(majors or {each.gpu.toolkit[0] for each in binaries if each.gpu.toolkit})


def _doubt(result: Fit) -> str:
    indexed = torch_index.releases()
    unknown = count(len(result.unknown), "torch symbol")
    if result.newer_than_index:
        return f"it was built for a torch newer than the index, which ends at {indexed[-1].minor}"
    if not result.releases and result.other_abi:
        return (
            f"it has the symbols of torch {describe(result.other_abi)}, but with the old C++ "
            "string ABI, which no published build of that uses"
        )
    if not result.releases:
        what = f"{unknown} that it imports" if result.unknown else "all that it imports"
        return (
            f"no release from {indexed[0].minor} to {indexed[-1].minor} exports {what}; "
            "it may be built for an older, a nightly or a modified torch"
        )
    doubts = []
    if len(result.likely) > 1 and not result.stable_abi:
        doubts.append(f"torch {describe(result.likely)} fit equally well")
    if result.unknown:
        doubts.append(f"{unknown} of a build that the index does not cover could not be checked")
    return "; ".join(doubts)
