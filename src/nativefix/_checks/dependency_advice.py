"""What to install for a module that a package imports in vain.

Only what its metadata names is put into a command: anybody may own a module's name on an index.
"""

from __future__ import annotations

import re

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from nativefix._environment.discover import Environment
from nativefix._model.actions import Action, Advice, InOrder, Replace, Require, RequireTorch
from nativefix._scene.import_path import REMOVED_IN
from nativefix._scene.required import RequiredLibraries
from nativefix._scene.target import Target
from nativefix._stacks.registry import FRAMEWORKS
from nativefix._stacks.torch import index as torch_index
from nativefix._stacks.torch.installation import installed_cuda

_OF_SETUPTOOLS = {"pkg_resources": "setuptools<82", "distutils": "setuptools"}


def provides(distribution: str, module: str) -> bool:
    """By their names, like cuda-bindings and cuda.bindings, or PyYAML and yaml."""
    name, wanted = canonicalize_name(distribution), canonicalize_name(module)
    return name in (wanted, f"py{wanted}", f"python-{wanted}", f"{wanted}-python")


def remedy_for(target: Target, environment: Environment, module: str) -> tuple[Action, ...]:
    advice = Advice("Install what it requires:")
    if target.name in FRAMEWORKS:  # Asked for again, it brings what it lacks.
        version = environment.distributions[target.name].version
        return advice, Require((f"{target.name}=={version}",))
    others = list(filter(None, _choices(target, environment, module)))
    on_torch = target.requirement("torch")
    if module == "torch" or (on_torch and "torch" not in environment.distributions):
        choices = _after_torch(on_torch.specifier if on_torch else SpecifierSet(), others)
    else:
        choices = list(map(Require, others))
    is_named = any(provides(each.name, module) for each in target.requires)
    if not is_named and module not in ("torch", *_OF_SETUPTOOLS):
        advice = Advice("It may come with one of the requirements that are not met:")
    if choices:
        return advice, *choices
    if module in REMOVED_IN:
        later = Replace(target.package, source_may_do=False)
        return Advice("This Python no longer has it. Install a later release:"), later
    return (Advice("Its metadata does not say which package has that. See its documentation."),)


def _after_torch(allowed: SpecifierSet, others: list[tuple[str, ...]]) -> list[Action]:
    """torch comes first, or one of the others would bring a build that nobody chose.

    It is then named again, since they may be for a release that the package does not allow.
    """
    pin = next((x.version.partition("+")[0] for x in allowed if x.operator == "=="), "")
    known = [each.version for each in torch_index.index().versions]
    older = [] if known[-1] in allowed else list(allowed.filter(known))
    torch = RequireTorch(pin or (older[-1] if older else ""))
    held = [f"torch=={pin}" if pin else f"torch{allowed}"] if allowed else []
    return [InOrder((torch, Require((*each, *held)))) for each in others] or [torch]


def _choices(target: Target, environment: Environment, module: str) -> list[tuple[str, ...]]:
    """Each has all its unmet requirements. They differ where it leaves the module to its extras."""
    unmet = RequiredLibraries(target, environment).unmet
    words = tuple(map(str, unmet))
    if module in _OF_SETUPTOOLS:
        return [(*words, _OF_SETUPTOOLS[module])]
    if module == "torch" or any(provides(each.name, module) for each in unmet):
        return [words]
    extras = [each for each in target.requires if provides(each.name, module)]
    for_cuda = re.compile(rf"(?:cu|cuda|ctk){installed_cuda(environment)}")
    extras = [each for each in extras if for_cuda.search(str(each.marker))] or extras
    # An extra without bounds may take them from another that it includes.
    extras = [each for each in extras if each.specifier] or extras
    texts = dict.fromkeys(f"{each.name}{each.specifier}" for each in extras)
    return [(*words, each) for each in texts] or [words]
