"""Whether the installed torch is the one that the binaries were built for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nativefix._checks.case import Case
from nativefix._checks.torch_headers import other_headers
from nativefix._core.catalog import exporter_of, identify, kind_of
from nativefix._core.symbols import is_torch_symbol
from nativefix._model.actions import Advice, Rebuild, Replace, RequireTorch
from nativefix._model.findings import Finding
from nativefix._model.load import MissingSymbol, Module
from nativefix._runtime.wheel_shared import OVERRIDE, is_set
from nativefix._scene.traits import links_torch, vendor
from nativefix._scene.version_gates import Refusal, refusal_of
from nativefix._stacks.torch import index as torch_index
from nativefix._stacks.torch.installation import Torch, installed_torch
from nativefix._stacks.torch.release import releases_in_either_abi, torch_imports
from nativefix._support.demangle import demangle
from nativefix._support.grouping import grouped
from nativefix._support.signatures import differs_only_in_string_abi, nearest
from nativefix._support.text import count, listing

_VENDORS = {"cuda": "CUDA", "rocm": "ROCm"}
_MAX_COMPARED = 20


def absent(case: Case) -> Iterator[Finding]:
    target = case.target
    users = [name for name, module in case.members.items() if links_torch(module.binary)]
    users = [name for name in users if case.members[name] not in case.standalone]
    if case.torch or case.is_torch or not users:
        return
    command = RequireTorch(wanted_version(case), case.scene.cuda)
    if target.kind != "installed":
        other = "for this platform " if installed_torch(case.environment) else ""
        yield Finding(
            "unchecked",
            "warning",
            users[0],
            f"there is no torch {other}here, so its symbols and GPU libraries were not checked",
            actions=(
                Advice("Name an environment that has it with --python, or install it:"),
                command,
            ),
        )
    elif case.take_libraries(lambda lookup: kind_of(lookup.name) == "torch") or case.take_symbols(
        lambda fault: fault.symbol.name in torch_imports(fault.module.binary)
    ):
        case.take_libraries(lambda lookup: kind_of(lookup.name) in ("cuda", "rocm"))
        case.take_symbols(bool)
        message = f"{target.label} needs torch, which is not installed"
        yield Finding(
            "library-missing", "error", users[0], message, actions=(Advice("Run:"), command)
        )


def gpu_support(case: Case) -> Iterator[Finding]:
    """A CPU-only torch, or one for the other vendor's GPUs."""
    torch = case.torch
    if torch is None or case.is_torch:
        return
    has = "cuda" if torch.cuda else "rocm" if torch.hip else None
    vendors = {name: _vendor(x) for name, x in case.members.items() if links_torch(x.binary)}
    users = [name for name in vendors if vendors[name] not in (None, has)]
    if not users:
        return
    wants = vendors[users[0]] or ""
    lacking = case.take_libraries(
        lambda x: (
            kind_of(x.name) in (wants, "driver")
            or ((identity := identify(x.name)) and identity.library.vendor == wants)
        )
    )
    symbols = case.take_symbols(lambda each: _needs_gpu_build(case, each))
    needs = [lookup.name for lookup in lacking] or [demangle(x.symbol.name) for x in symbols]
    if not needs and case.members[users[0]].binary.is_program:
        return  # It may use the GPU for work of its own.
    names = listing(dict.fromkeys(needs))
    with_gpus = RequireTorch(wanted_version(case), case.scene.cuda)
    yield Finding(
        "cuda-version-mismatch" if has else "cpu-only-torch",
        "error" if needs else "warning",
        users[0],
        f"{case.target.label} was built for {_built_for(case)}; this environment has torch "
        f"{torch.version}, which " + (f"is for {_VENDORS[has]}" if has else "is CPU-only"),
        (f"{users[0]} needs {names}" if needs else "it loads, but can get no tensor on a GPU",),
        actions=(
            Advice(f"Install a torch with {_VENDORS[wants]}, or get a build for this one:"),
            *([with_gpus] if wants == "cuda" else ()),
            Rebuild(case.package),
        ),
    )


def _vendor(module: Module) -> str | None:
    """An underlinked module shows it only in the functions that it calls."""
    if known := vendor(module.binary):
        return known
    names = (each.name for each in module.binary.imports if not each.weak)
    exporter = next(filter(None, map(exporter_of, names)), None)
    return None if exporter is None else "rocm" if exporter.kind == "rocm" else "cuda"


def release(case: Case) -> Iterator[Finding]:
    torch = case.torch
    if torch is None or case.is_torch or not case.scene.uses_torch:
        return
    if "torch" in map(kind_of, case.reported):  # What a lost file exported is not known.
        case.take_symbols(lambda each: is_torch_symbol(each.symbol.name))
        return
    wanted = {module: set(torch_imports(module.binary)) for module in case.members.values()}
    exports = _exports(case, torch) if case.has_symbol_faults and any(wanted.values()) else set()
    missing = case.take_symbols(
        lambda x: (
            exports and x.symbol.name in wanted.get(x.module, ()) and x.symbol.name not in exports
        )
    )
    if not missing:
        yield from _declared(case)
        return
    users = {each.symbol.name: each.module for each in reversed(missing)}
    names = list(reversed(users))
    twins = {name: nearest(name, exports) for name in names[:_MAX_COMPARED]}
    other_abi = [a for a, b in twins.items() if b and differs_only_in_string_abi(a, b)]
    if other_abi or case.scene.fit.cxx11_abi not in (None, torch.cxx11_abi):
        shown = (other_abi or names)[0]
        yield _string_abi(case, users[shown], _compared(shown, twins[shown]))
        # What differs beyond the strings is a second layer, and only the index can tell.
        names = [
            x for x in names if torch.release not in releases_in_either_abi(x, case.platform.format)
        ]
        names = [x for x in names if x not in other_abi and torch_index.release(torch.version)]
    if names:
        shown = next((name for name in names if twins.get(name)), names[0])
        user = users[shown]
        own = len({x.symbol.name for x in missing if x.module is user}.intersection(names))
        evidence = [
            f"{case.name(user)} needs {count(own, 'symbol')} that this torch lacks, such as",
            *_compared(shown, twins.get(shown)),
        ]
        if had := releases_in_either_abi(shown, user.binary.format):
            evidence.append(f"  that one exists in torch {torch_index.describe(had)}")
        yield _wrong_release(
            case, case.name(user), [*evidence, *case.platform.missing_symbol_symptoms], error=True
        )


def own_libtorch(case: Case) -> Iterator[Finding]:
    """A program may bring a libtorch of its own, of which only the files are known."""

    def folder(fault: MissingSymbol) -> Path | None:
        if not (case.is_certain(fault) and is_torch_symbol(fault.symbol.name)):
            return None
        mapped = case.load_of(fault.module).mapped
        return next((x.path.parent for x in mapped if kind_of(x.path.name) == "torch"), None)

    faults = [] if case.torch or case.is_torch else case.take_symbols(folder)
    for user, group in grouped(faults, lambda fault: fault.module).items():
        amount = count(len(group), "symbol")
        yield Finding(
            "torch-version-mismatch",
            "error",
            case.subject(user),
            f"{case.name(user)} needs {amount} that the torch in {folder(group[0])} lacks",
            tuple(f"needs  {demangle(each.symbol.name)}" for each in group[:3]),
            actions=(
                Advice("Name the libtorch that it was built with by --add-path, or rebuild it."),
            ),
        )


def _exports(case: Case, torch: Torch) -> set[str]:
    paths = (path for name, path in torch.libraries.items() if kind_of(name) == "torch")
    modules = filter(None, map(case.files.readable, paths))
    return {name for module in modules for name in module.binary.exports}


def _declared(case: Case) -> Iterator[Finding]:
    """Matching symbols are necessary, but not enough: class layouts change without them."""
    assert case.torch
    version, target = case.torch.public_version, case.target
    users = [name for name, module in case.members.items() if links_torch(module.binary)]
    requirement = target.requirement("torch")
    is_tied = bool(case.scene.fit.symbols) and not case.scene.fit.stable_abi
    plain = ".".join(re.findall(r"\d+", version)[:3])
    if (
        users
        and requirement
        and not any(x in requirement.specifier for x in (plain, case.torch.version))
    ):
        evidence = [f"it requires {requirement}; no symbol is missing, but it may still crash"]
        # Whoever turns a repaired wheel's guard off has chosen to take that risk.
        accepted = target.manifest and is_set(OVERRIDE, case.environment.variables)
        yield _wrong_release(case, users[0], evidence, error=is_tied and not accepted)
    elif users and (refusal := _refusal(case)):
        yield _skips_its_binaries(case, users[0], refusal)
    elif is_tied and target.kind == "installed" and not target.manifest:
        yield from other_headers(case, users)


def _refusal(case: Case) -> Refusal | None:
    """None too if the binaries would not load anyway, which is told for itself."""
    assert case.torch
    lacks_gpu = case.scene.cuda and not (case.torch.cuda or case.torch.hip)
    missing = (
        x.symbol.name for load in case.scene.used_loads.values() for x in load.missing_symbols
    )
    if case.target.kind != "installed" or lacks_gpu or any(map(is_torch_symbol, missing)):
        return None
    return refusal_of(case.target, case.torch.version)


def _skips_its_binaries(case: Case, subject: str, refusal: Refusal) -> Finding:
    assert case.torch
    version = wanted_version(case) or refusal.accepted[-1]
    return Finding(
        "torch-version-mismatch",
        "error",
        subject,
        f"{case.target.label} skips its compiled code beside torch {case.torch.version}",
        (f"it warns of that in {refusal.file}, line {refusal.line}; torch {version} would do",),
        actions=(
            Advice("Make them agree. Do one of:"),
            RequireTorch(version, case.scene.cuda),
            Replace(case.package, source_may_do=False),
        ),
    )


def _wrong_release(case: Case, subject: str, evidence: Sequence[str], *, error: bool) -> Finding:
    assert case.torch
    fit = case.scene.fit
    version = wanted_version(case)
    known = version not in ("", case.torch.public_version)
    return Finding(
        "torch-version-mismatch",
        "error" if error else "warning",
        subject,
        f"{case.target.label} was built for {_built_for(case)}; "
        f"this environment has torch {case.torch.version}",
        (*evidence, *filter(None, [fit.doubt])),
        actions=(
            Advice("Preloading cannot fix this. Do one of:"),
            *([RequireTorch(version, case.scene.cuda)] if known else ()),
            Replace(case.package),
        ),
    )


def _string_abi(case: Case, user: Module, comparison: Sequence[str]) -> Finding:
    assert case.torch
    theirs = int(bool(case.torch.cxx11_abi))
    return Finding(
        "cxx11-abi-mismatch",
        "error",
        case.name(user),
        f"{case.target.label} was built with _GLIBCXX_USE_CXX11_ABI={1 - theirs}; "
        f"torch {case.torch.version} was built with {theirs}",
        ("so they disagree on what a std::string is:", *comparison),
        actions=(Advice("Preloading cannot fix this. Do one of:"), Replace(case.package)),
    )


def _compared(needed: str, present: str | None) -> list[str]:
    return [f"  needs  {demangle(needed)}", *([f"  has    {demangle(present)}"] if present else [])]


def _needs_gpu_build(case: Case, fault: MissingSymbol) -> bool:
    """Whether a GPU build of the same release would have the symbol."""
    assert case.torch
    name, format = fault.symbol.name, fault.module.binary.format
    if name not in torch_imports(fault.module.binary):
        return re.match(r"(?i)_*(?:cu|nv|nccl|hip|roc)", name) is not None
    had = torch_index.releases_with(name, format)
    if had and torch_index.release(case.torch.version):
        return case.torch.release in had
    return re.search("(?i)cuda|hip", name) is not None


def _built_for(case: Case) -> str:
    fit, scene, requirement = case.scene.fit, case.scene, case.target.requirement("torch")
    if fit.likely and fit.stable_abi:
        text = f"torch {fit.likely[0]} or later"
    elif fit.likely and not _excludes_only_the_patch(case):
        text = f"torch {torch_index.describe(fit.likely)}"
    else:  # Only the requirement tells one patch release from another.
        unknown = "another torch" if fit.symbols else "torch"
        text = str(requirement) if requirement and requirement.specifier else unknown
    if scene.cuda:
        return f"{text} with CUDA {scene.cuda}"
    gpus = next(filter(None, map(_vendor, case.members.values())), None)
    return f"{text} with {_VENDORS[gpus]}" if gpus else text


def _excludes_only_the_patch(case: Case) -> bool:
    requirement, torch = case.target.requirement("torch"), case.torch
    if not (requirement and torch and case.scene.fit.likely == (torch.release,)):
        return False
    return not requirement.specifier.contains(torch.version, prereleases=True)


def wanted_version(case: Case) -> str:
    """The torch to install for the target. Empty if nothing tells."""
    requirement, likely = case.target.requirement("torch"), case.scene.fit.likely
    versions = [each for each in torch_index.index().versions if each.minor in likely or not likely]
    allowed = [x for x in versions if requirement and x.version in requirement.specifier]
    candidates = [each.version for each in allowed or (versions if likely else [])]
    favourites = candidates[-1:] + ([case.torch.version] if case.torch and candidates else [])
    for refusal in filter(None, (refusal_of(case.target, each) for each in favourites)):
        candidates = [each for each in candidates if each in refusal.accepted] or candidates
    unconstrained = not case.scene.fit.symbols and not candidates
    if case.torch and (case.torch.public_version in candidates or unconstrained):
        return case.torch.public_version
    return candidates[-1] if candidates and not case.scene.fit.stable_abi else ""
