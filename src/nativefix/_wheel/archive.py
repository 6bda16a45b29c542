"""Opening a wheel: everything in it is checked, and its binaries are laid out for reading."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from email.message import Message
from email.parser import HeaderParser
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename

from nativefix._errors import BadFileError
from nativefix._model.frozen import frozen
from nativefix._support.output import writing_to
from nativefix._wheel import names
from nativefix._wheel.names import installs_on_windows as installs_on_windows
from nativefix._wheel.scan import Member, read_ahead
from nativefix._wheel.unpack import Unpacked, top_folders, unpack
from nativefix._wheel.zipreader import ZipReader


@frozen(eq=False)
class Wheel:
    path: Path
    name: str
    version: str
    tags: frozenset[Tag]
    dist_info: str
    metadata: Message
    requires: tuple[Requirement, ...]
    members: Mapping[str, Member]
    """The files, in the archive's order. Entries for folders mean nothing to installers."""
    record_problems: tuple[str, ...]
    scratch: Path
    """A folder that lasts as long as the wheel is open."""
    reader: ZipReader

    @cached_property
    def binaries(self) -> dict[str, Path]:
        """A scratch copy of each ELF and PE member, to inspect."""
        return {name: member.binary for name, member in self.members.items() if member.binary}

    def whole_binary(self, name: str) -> Path:
        """The scratch copy of a binary with every byte in it, to edit."""
        member, file = self.members[name], self.binaries[name]
        if member.outlined:
            inflated = read_ahead(self.reader.blocks(member.entry))
            with writing_to(self.scratch), inflated as blocks, file.open("wb") as stream:
                stream.writelines(blocks)
        return file

    @property
    def platforms(self) -> tuple[str, ...]:
        return tuple(sorted({tag.platform for tag in self.tags}))

    @cached_property
    def data_folder(self) -> str:
        """The name that the `.data` folder has, or would have."""
        folders = top_folders(self.members, ".data")
        return folders[0] if folders else self.dist_info.removesuffix(".dist-info") + ".data"

    def read(self, name: str) -> bytes:
        return self.reader.read(self.members[name].entry)

    def require_sound_record(self) -> None:
        """Rewriting a wheel makes a new RECORD, which would hide that its contents had changed."""
        if self.record_problems:
            first, *rest = self.record_problems
            more = f" (and {len(rest)} more)" if rest else ""
            cause = f"{first}{more}; to write a new RECORD, pass --ignore-record"
            raise BadFileError(self.path, cause)

    site_path = staticmethod(names.site_path)


@contextmanager
def open_wheel(path: Path, *, outlines: bool = False) -> Iterator[Wheel]:
    """With `outlines`, the scratch copies of large binaries lack their GPU kernels."""
    with ExitStack() as stack:
        wheel = _described(path, unpack(path, stack, outlines=outlines))
        try:
            yield wheel
        except BadFileError as error:
            for name, copy in wheel.binaries.items():
                if error.file == str(copy):
                    raise BadFileError(path, f"{name}: {error.cause}") from error
            raise


def _described(path: Path, unpacked: Unpacked) -> Wheel:
    reader, entry = unpacked.reader, unpacked.members[f"{unpacked.dist_info}/METADATA"].entry
    try:
        name, version, _, tags = parse_wheel_filename(path.name)
    except ValueError as error:
        cause = "not named like a wheel: NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
        raise reader.error(cause) from error
    metadata = HeaderParser().parsestr(reader.read(entry).decode("utf-8-sig", "replace"))
    return Wheel(
        path=path,
        name=metadata.get("Name", name).strip(),
        version=str(version),
        tags=tags,
        metadata=metadata,
        requires=_requirements(reader, metadata),
        **unpacked._asdict(),
    )


def _requirements(reader: ZipReader, metadata: Message) -> tuple[Requirement, ...]:
    def parse(line: str) -> Requirement:
        try:
            return Requirement(line)
        except (InvalidRequirement, RecursionError) as error:
            raise reader.error(f"METADATA has an invalid requirement: {line[:200]}") from error

    return tuple(parse(" ".join(line.split())) for line in metadata.get_all("Requires-Dist", []))
