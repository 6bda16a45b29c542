"""What can be done about a finding, as values. `_fixes` makes commands of them.

A finding's actions are `Advice`, followed by alternatives of which any one cures it:

    (Advice("Make them agree. Do one of:"), Replace(package), RequireTorch("2.9.1", cuda=12))
"""

from __future__ import annotations

from pathlib import Path

from nativefix._model.frozen import frozen


@frozen
class Package:
    """What an action is about. A lone binary or a source folder has no version."""

    name: str
    version: str | None = None
    installed: bool = False
    wheel: Path | None = None


class Action:
    """One thing to do. It names no installer and no shell."""


@frozen
class Advice(Action):
    """A sentence for a person. No logic reads it."""

    text: str


@frozen
class InOrder(Action):
    """Steps that cure only together."""

    steps: tuple[Action, ...]


@frozen
class Require(Action):
    requirements: tuple[str, ...]


@frozen
class RequireTorch(Action):
    version: str = ""
    """Empty for any."""
    cuda: int | None = None
    """The CUDA major that it must be built for."""
    for_old_gpu: bool = False
    """Take the oldest CUDA of that major, since later ones drop the oldest GPUs."""


class RequireTorchForGpu(Action):
    """The newest build that suits this machine's GPUs and driver."""


@frozen
class RequireLibrary(Action):
    """The package that has a library of the catalog under this file name."""

    name: str
    cuda: int
    for_torch: bool = False
    """torch itself lacks it, and so perhaps others of its requirements."""


@frozen
class InstallWheel(Action):
    """In the place of whatever is installed under its name, even in the same version."""

    wheel: Path


@frozen
class Remove(Action):
    names: tuple[str, ...]


@frozen
class Reinstall(Action):
    """The same version and build again. What is not installed is built again."""

    package: Package
    redownload: bool = False
    """The installer's cached copy may be the damaged one."""


@frozen
class Replace(Action):
    """Another build of a package: one that suits this environment."""

    package: Package
    source_may_do: bool = True
    """False if the fault is in this release's source, so that a rebuild would have it too."""


@frozen
class Rebuild(Action):
    package: Package
    gpus: tuple[str, ...] = ()


@frozen
class Repair(Action):
    """With no wheel at hand, a build is the way to a repaired one."""

    package: Package
    add_paths: tuple[Path, ...] = ()


@frozen
class Conda(Action):
    """A change to packages that only conda has."""

    verb: str
    specs: tuple[str, ...]


@frozen
class SetVariable(Action):
    """A list of paths or settings. With no entries, the variable is unset."""

    name: str
    entries: tuple[str, ...]


class InstallHook(Action):
    """Turn on the import hook."""


@frozen
class Move(Action):
    source: Path
    destination: Path


@frozen
class Delete(Action):
    """Folders that nothing uses, with all that they hold."""

    paths: tuple[Path, ...]


@frozen
class Nativefix(Action):
    """One of our own commands, on the inspected environment. `program` follows a `--`."""

    words: tuple[str, ...]
    program: tuple[str, ...] = ()


@frozen
class AddOptions(Action):
    """Words to add to the command that gave the finding."""

    words: tuple[str, ...]


@frozen
class Run(Action):
    """Any other program, whose words are the same in every environment."""

    words: tuple[str, ...]
