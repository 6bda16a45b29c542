"""Environments that another tool owns, and the commands that have that tool make the changes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from nativefix._environment.discover import Environment
from nativefix._fixes.render import commands
from nativefix._model.actions import Action, Delete, InstallHook, Package, Rebuild, Run
from nativefix._model.frozen import frozen
from nativefix._plans.plan import Change


@frozen
class Owner:
    tool: Literal["system", "uv", "poetry", "pixi"]
    file: Path
    """The lock file, or the mark of an externally managed Python."""


def owner_of(environment: Environment) -> Owner | None:
    python, variables = environment.python, environment.variables
    prefix = python.prefix
    if prefix.parent.name == "envs" and prefix.parents[1].name == ".pixi":
        return Owner("pixi", prefix.parents[2] / "pixi.lock")
    if (prefix / "conda-meta" / "pixi").is_file():  # pixi can keep environments elsewhere.
        return Owner("pixi", _nearest("pixi.lock") or Path("pixi.lock").absolute())
    if prefix == python.base_prefix:
        marks = (folder / "EXTERNALLY-MANAGED" for folder in python.library_path)
        return next((Owner("system", mark) for mark in marks if mark.is_file()), None)
    for tool in ("uv", "poetry"):
        if prefix.name == ".venv" and (file := prefix.with_name(f"{tool}.lock")).is_file():
            return Owner(tool, file)
    named, lock = variables.get("UV_PROJECT_ENVIRONMENT"), _nearest("uv.lock")
    if named and lock and (lock.parent / named).resolve() == prefix.resolve():
        return Owner("uv", lock)
    lock = _nearest("poetry.lock")
    installers = (each.installer for each in environment.distributions.values())
    by_poetry = lock and any(name.startswith("Poetry") for name in installers)
    if by_poetry or ("pypoetry" in prefix.parts and prefix.parent.name == "virtualenvs"):
        return Owner("poetry", lock or Path("poetry.lock").absolute())
    return None


def commands_for(owner: Owner, changes: Sequence[Change], environment: Environment) -> list[str]:
    if owner.tool == "system":
        return commands(_in_new_environment(environment), None)
    return commands(_in_project(owner, changes, environment), environment)


def _in_new_environment(environment: Environment) -> Iterator[Action]:
    """It sees the system's packages, and takes the cures in front of them."""
    folder = "venv" if os.path.exists(".venv") else ".venv"
    yield Run((str(environment.python.executable), "-m", "venv", "--system-site-packages", folder))
    yield Run(("nativefix", "fix", "--python", folder))


def _in_project(
    owner: Owner, changes: Sequence[Change], environment: Environment
) -> Iterator[Action]:
    flag = {"uv": "--project", "poetry": "--directory", "pixi": "--manifest-path"}[owner.tool]

    def tool(verb: str, *words: str) -> Run:
        return Run((owner.tool, verb, flag, str(owner.file.parent), *words))

    for for_conda in (True, False):
        some = [x for x in changes if (x.source == "conda") == for_conda]
        kind = ["--pypi"] if owner.tool == "pixi" and not for_conda else []
        if removed := [x.name for x in some if x.kind == "remove"]:
            yield tool("remove", *kind, *removed)
        equals = "" if for_conda else "=="  # conda's have a whole specifier.
        if pins := [f"{x.name}{equals}{x.new}" for x in some if x.kind == "install"]:
            yield tool("add", *kind, *pins)
    again = [x.name for x in changes if x.kind == "reinstall"]
    if again and owner.tool == "uv":
        yield tool("sync", *(f"--reinstall-package={name}" for name in again))
    elif again and owner.tool == "pixi":
        yield tool("reinstall", *again)
    elif again and owner.tool == "poetry":
        yield tool("run", "pip", "uninstall", "--yes", *again)
        yield tool("install")
    for change in changes:
        if change.kind == "rebuild":
            yield Rebuild(Package(change.name, change.new, installed=True))
        elif change.kind == "delete":
            yield Delete((Path(change.name),))
        elif change.kind == "hook":
            yield InstallHook()


def _nearest(name: str) -> Path | None:
    here = Path.cwd()
    return next(filter(os.path.isfile, (x / name for x in (here, *here.parents))), None)
