"""A project's settings: the `[tool.nativefix]` table of its pyproject.toml."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any

from nativefix._errors import BadFileError
from nativefix._model.frozen import frozen
from nativefix._options.kinds import PATHS, TABLE, TEXT, TEXTS, Reader, StrPath, ValueKind, suggest
from nativefix._options.table import OPTIONS
from nativefix._support.text import encoding_of

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SCHEMA = 1


@frozen
class Axes:
    """The versions that a project builds for."""

    torch: tuple[str, ...] = ()
    cuda: tuple[str, ...] = ()
    python: tuple[str, ...] = ()
    os: tuple[str, ...] = ()
    index_url: str | None = None
    """Where torch comes from; `{build}` in it stands for "cu130", "cpu" and the like."""
    exclude: tuple[Mapping[str, tuple[str, ...]], ...] = ()
    """Each rules out the combinations that match it on every axis that it names."""
    gpus: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    """The architectures to build, by a CUDA version like "12.6" or "13"."""
    stable_abi: tuple[str, ...] | None = None
    """Among "python" and "torch". None leaves it to the project's files."""


@frozen
class Settings:
    file: Path
    values: Mapping[str, Any]
    """By the names of the options. Only what the project states is here."""
    matrix: Axes


def load_settings(project: StrPath) -> Settings:
    """Read a project's settings, given its folder or the file. A folder need not have any."""
    path = Path(project).absolute()
    if not path.exists():
        raise BadFileError(project, "no such project folder or settings file")
    file = path / "pyproject.toml" if path.is_dir() else path
    tool = read_pyproject(file).get("tool")
    table = tool.get("nativefix", {}) if isinstance(tool, dict) else {}
    try:
        stated = _table("tool.nativefix", table, _READERS)
    except ValueError as error:
        raise BadFileError(file, str(error)) from None
    values = {name: stated[x.key] for name, x in OPTIONS.items() if x.key and x.key in stated}
    for name in values:
        if OPTIONS[name].kind is PATHS:
            values[name] = tuple(file.parent / each for each in values[name])
    return Settings(file, values, stated.get("matrix", Axes()))


def read_pyproject(file: Path) -> dict[str, Any]:
    if not file.is_file():
        return {}
    try:
        return tomllib.loads(pyproject_text(file))
    except tomllib.TOMLDecodeError as error:
        raise BadFileError(file, f"not valid TOML: {error}") from None


def pyproject_text(file: Path) -> str:
    """Decode the file however it was saved."""
    data = file.read_bytes()
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadFileError(file, f"line {line} is not UTF-8; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _stripped(value: object) -> object:
    if isinstance(value, dict):
        return {key: _stripped(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(map(_stripped, value))
    return value.strip() if isinstance(value, str) else value


def _table(name: str, value: object, readers: Mapping[str, Reader]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{name} must be a table")
    result = {}
    # A later schema explains its own unknown keys, so it is read first.
    for key in sorted(value, key=lambda key: key != "schema"):
        if key not in readers:
            misplaced = "did you mean to put it under [tool.nativefix.matrix]?"
            hint = misplaced if key in AXES and readers is _READERS else suggest(key, readers)
            raise ValueError(f"[{name}] has the unknown key {key!r}; {hint}")
        result[key] = _stripped(readers[key](f"{name}.{key}", value[key]))
    return result


def _schema(name: str, value: object) -> int:
    if type(value) is not int or value != SCHEMA:
        raise ValueError(f"{name} is {value!r}, but this nativefix reads only schema {SCHEMA}")
    return value


def _matrix(name: str, value: object) -> Axes:
    axes = _table(name, value, {key: x.read_setting or x.read for key, x in AXES.items()})
    return Axes(**{key.replace("-", "_"): versions for key, versions in axes.items()})


def _exclusions(name: str, value: object) -> tuple[Mapping[str, tuple[str, ...]], ...]:
    if not isinstance(value, list) or {} in value:
        raise ValueError(f'{name} must be a list of tables like {{torch = "2.13", cuda = "12.6"}}')
    return tuple(_table(name, each, dict.fromkeys(VERSION_AXES, TEXTS.read)) for each in value)


def validation_schema(tool_name: str = "nativefix") -> Any:
    """The JSON schema of the table. This is validate-pyproject's entry point."""
    return json.loads(Path(__file__).parent.with_name("settings.schema.json").read_bytes())


VERSION_AXES = ("torch", "cuda", "python", "os")
_EXCLUSION_SCHEMA = {
    "type": "object",
    "minProperties": 1,
    "additionalProperties": False,
    "properties": dict.fromkeys(VERSION_AXES, TEXTS.schema),
}
AXES = {
    **dict.fromkeys(VERSION_AXES, TEXTS),
    "index-url": TEXT,
    "exclude": ValueKind(_exclusions, schema={"type": "array", "items": _EXCLUSION_SCHEMA}),
    "gpus": TABLE,
    "stable-abi": TEXTS,
}
_READERS: Mapping[str, Reader] = {
    **{x.key: x.kind.read_setting or x.kind.read for x in OPTIONS.values() if x.key},
    "schema": _schema,
    "matrix": _matrix,
}
