"""What a package's code and sizes tell of how much one of its binaries matters."""

from __future__ import annotations

import re

from nativefix._model.binary import Binary
from nativefix._model.load import Load
from nativefix._scene.alternatives import named_torch
from nativefix._scene.optional_loads import optional_members
from nativefix._scene.python_imports import eager_imports, imports_package
from nativefix._scene.scene import Scene
from nativefix._scene.traits import is_extension, links_torch
from nativefix._support.text import numbers, text_if_any

_DWARFING = 10
_ASKS_TORCH_FIRST = re.compile(
    rb"""if hasattr\(\s*torch(?:\.Tensor)?,\s*["'](\w+)[^:]{0,300}:\s*return(?: None)?\s*\n"""
)


def is_superseded(scene: Scene, name: str) -> bool:
    """A build for an older torch, in a package that first asks whether torch can do it alone."""
    built_for = numbers(".".join(named_torch(name)))
    torch = scene.torch
    if not (built_for and torch and built_for < numbers(torch.release)):
        return False
    asked = (
        x for read in scene.target.sources().values() for x in _ASKS_TORCH_FIRST.findall(read())
    )
    known = "".join(text_if_any(torch.folder / file) for file in ("__init__.py", "_tensor.py"))
    return any(re.search(rf"\b{attribute.decode()}\b", known) for attribute in asked)


def dwarfs_the_rest(scene: Scene, load: Load) -> bool:
    """Whether the modules that load are mere helpers: no fallback, nor what the import is for."""

    def size(binaries: set[Binary]) -> int:
        return sum(x.file.stat().st_size for x in binaries if x in scene.target.member_names)

    rest = {name: x for name, x in scene.used_loads.items() if x.ok and is_extension(x.root)}
    own = {module.binary for module in load.mapped}
    theirs = {module.binary for each in rest.values() for module in each.mapped}
    if size(own - theirs) <= _DWARFING * size(theirs - own):
        return False
    return not (
        any("cpu" in x.lower() for x in rest) or any(eager_imports(scene.target, list(rest)))
    )


def is_side_module_for_torch(scene: Scene, name: str) -> bool:
    """In a package that does not need torch, and whose import loads other binaries alone."""
    target = scene.target
    if target.kind != "installed" or not links_torch(target.members[name].binary):
        return False
    others = (x for x in scene.used_loads.values() if x.ok and not links_torch(x.root.binary))
    if target.requirement("torch") or not any(is_extension(each.root) for each in others):
        return False
    if imports_package(target, "torch"):
        return False
    stem = name.rpartition("/")[2].partition(".")[0]
    is_private = "/" in name and stem.startswith("_") and is_extension(target.members[name])
    if is_private and not target.mentions(re.escape(stem).encode()):
        # Only compiled code can import it, as that of cuda-core does when it meets a tensor.
        return True
    optional = optional_members(target)
    return name in optional and len(optional) < len(target.members)
