"""What the maintainer may choose. The fields are the parameters of `repair()`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from nativefix._model.frozen import frozen
from nativefix._options.kinds import CudaMode, PinMode, StrPath
from nativefix._platforms.layout import LayoutOptions


@frozen
class RepairOptions(LayoutOptions):
    """`_options/table.py` says what each field means."""

    wheel: StrPath
    wheel_dir: StrPath = "wheelhouse"
    _: KW_ONLY
    dry_run: bool = False
    python: StrPath | None = None
    settings: StrPath | None = None
    include: Sequence[str] = ()
    cuda: CudaMode = "auto"
    pin: PinMode = "minor"
    local_version: bool | str = False
    """The label to add to the version; True derives one like cu130torch2.14."""
    gpus: Sequence[str] = ()
    driver: str | None = None
    ignore_record: bool = False
    allow_pure_python_wheel: bool = False
