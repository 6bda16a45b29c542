"""Where an exception arose, from a traceback as Python, IPython or pytest prints it."""

from __future__ import annotations

import re

from nativefix._model.frozen import frozen

_FRAME = re.compile(
    r"""(?<![^\s"\[])(?P<path>[^\s"]+\.pyx?)(?:",\s*line\s*\d+,|:\d+[,:]|\]\S*)?\s*in\s*"""
    r"(?P<function><module>|init\b|)"
)


@frozen
class Frame:
    package: str
    """The installed package that holds the file. Empty for a script."""
    is_import: bool


def last_frame(text: str) -> Frame | None:
    frames = list(_FRAME.finditer(text[-1200:]))
    if not frames:
        return None
    path = frames[-1]["path"]
    # Cython names a file from its package on.
    package = re.search(r"-packages[\\/]+(\w+)|^[^\w\\/]*(\w+)[\\/].*\.pyx$", path)
    return Frame(package[package.lastindex or 0] if package else "", bool(frames[-1]["function"]))
