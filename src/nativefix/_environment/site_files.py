"""What the .pth files and editable finders of a site folder add to the import path. None is run."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from nativefix._support.text import text_if_any

_CODE = ("import ", "import\t")
_CHANGES_PATH = re.compile(r"sys\.path\b|addsitedir")
# uv passes its bytes through `__import__("os").fsdecode`.
_ADDS_SITE = r"""addsitedir\((?:\S*fsdecode\()?([rb]?(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'))\)"""


def site_path(site: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """A site folder, then the folders that its .pth files add.

    They may add whole sites, as those of `uv run --with` do. `above` has those that led here.
    """
    yield site
    for line in _lines(site):
        if not line.startswith(_CODE):
            yield from _folder(site, line)
            continue
        for other in _added_sites(line):
            yield from site_path(other, (site, *above)) if other not in (site, *above) else ()


def _added_sites(code: str) -> Iterator[Path]:
    for literal in re.findall(_ADDS_SITE, code):
        with suppress(ValueError, SyntaxError):
            folder = os.fsdecode(ast.literal_eval(literal))
            yield from _folder(Path(), folder) if os.path.isabs(folder) else ()


def may_provide_unseen(site: Path, name: str) -> bool:
    """Whether a module may come through its .pth files, and not from a folder of `site_path`.

    They may list an archive, or run code that changes the path or installs a finder.
    """
    lines = list(_lines(site))
    if any(os.path.isfile(site / line.rstrip()) for line in lines if not line.startswith(_CODE)):
        return True
    code = " ".join(re.sub(_ADDS_SITE, "", line) for line in lines if line.startswith(_CODE))
    started = {"sitecustomize", *re.findall(r"import\s+(\w+)", code)}
    texts = {"": code} | {each: text_if_any(site / f"{each}.py") for each in started}
    # The finders of editable installs put markers on the path, and name all that they provide.
    others = (text for module, text in texts.items() if "editable" not in module)
    named = re.compile(rf"""["']{re.escape(name)}["'.]""")
    return any(map(named.search, texts.values())) or any(map(_CHANGES_PATH.search, others))


def _lines(site: Path) -> Iterator[str]:
    for name in names_in(site):
        if name.endswith(".pth") and not name.startswith("."):
            yield from text_if_any(site / name).splitlines()


def _folder(base: Path, line: str) -> list[Path]:
    folder = os.path.normpath(base / line.rstrip())
    is_entry = line.strip() and not line.startswith("#") and os.path.isdir(folder)
    return [Path(folder)] if is_entry else []


def path_entries(file: Path) -> Iterator[Path]:
    """The folders that one .pth file lists."""
    lines = (line for line in text_if_any(file).splitlines() if not line.startswith(_CODE))
    return (folder for line in lines for folder in _folder(file.parent, line))


def find_package(name: str, path: Iterable[Path]) -> Path | None:
    """The folder that `import name` would load, editable installs included."""
    path = tuple(path)
    finders = (folder / x for folder in path for x in names_in(folder) if "editable" in x)
    mapped = (finder_mapping(finder).get(name) for finder in finders)
    for places in ((folder / name for folder in path), filter(None, mapped)):
        for place in places:
            if os.path.isfile(place / "__init__.py") or os.path.isfile(place / "__init__.pyc"):
                return place
    return None


def finder_mapping(file: Path) -> dict[str, Path]:
    """Where the import finder of an editable install sends each top-level name."""
    if "editable" not in file.name or file.suffix != ".py":
        return {}
    text = text_if_any(file)
    # setuptools maps names to places; scikit-build-core maps each module to its source file.
    match = re.search(r"(?m)^(?:MAPPING.*?= |install\()(\{.*?\})", text)
    try:
        stated = ast.literal_eval(match[1]) if match else {}
        mapping = {name: Path(to) for name, to in stated.items()}
    except (ValueError, SyntaxError, TypeError, AttributeError):
        return {}
    return {
        name: place.parent if place.name == "__init__.py" else place
        for name, place in mapping.items()
        if "." not in name
    }


def names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
