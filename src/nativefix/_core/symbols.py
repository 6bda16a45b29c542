"""Telling by its name whether a symbol or a library is torch's or Python's.

libtorch also exports MKL, ONNX and parts of libstdc++, which a binary may as well take from
elsewhere. Those do not count as torch's.
"""

from __future__ import annotations

import re
from functools import lru_cache

_NAMESPACES = ("at", "c10", "c10d", "caffe2", "torch")
_PLAIN = f"(?:{'|'.join(_NAMESPACES)})"
_COUNTED = f"(?:{'|'.join(f'{len(name)}{name}' for name in _NAMESPACES)})"

ELF_TORCH_PATTERN = (
    rf"_Z(?:T[CHISTVW]|GV|T[hv][n\d_]+)?Z?N[KRVO]*{_COUNTED}"
    rf"|_ZN8pybind116detail11type_casterIN{_COUNTED}"
    r"|(?:_Z\d+)?THC?P[A-Z][a-z]"
    r"|aoti_torch_"
)
"""Matches the start of torch's Itanium and C names. It also serves to search a table's bytes."""

# MSVC puts the outermost namespace last, just before the code for the kind of function or data.
_MSVC_KIND = r"@@(?:[A-Z]E[GH]?[A-D]A|[CKSY]A|[0-46][A-Z_])"
_MSVC = rf"(?:\?\?_?\w|\?(?:(?!{_MSVC_KIND}).)*@\d*){_PLAIN}{_MSVC_KIND}"
_DEMANGLED = rf"(?:[^(<]* )?{_PLAIN}::(?![^(<]* \w+::)"

# These are compiled on first use, for which the hook would otherwise pay a millisecond.
_TORCH_SYMBOL = f"{ELF_TORCH_PATTERN}|{_MSVC}|{_DEMANGLED}"
_PYTHON_SYMBOL = r"_?Py[A-Z_]"
_PYTHON_LIBRARY = (
    r"libpython3[\w.]*\.so[\d.]*"
    r"|(?i:python\d+t?(?:_d)?\.dll|libpypy[\d.]*-c\.dll|python-native\.dll)"
)


def is_torch_symbol(name: str) -> bool:
    """Whether only torch would define it. The name may be mangled in either way, or demangled."""
    # The patterns for the other two are slow to fail, and cannot match such a name.
    is_plain = name.isidentifier()
    return _compiled(ELF_TORCH_PATTERN if is_plain else _TORCH_SYMBOL).match(name) is not None


@lru_cache(maxsize=None)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern)


def may_be_torch_symbol(name: str) -> bool:
    """Also true of C names like `torch_call_dispatcher`, which anyone else may use as well."""
    return name.startswith("torch_") or is_torch_symbol(name)


def is_python_symbol(name: str) -> bool:
    return re.match(_PYTHON_SYMBOL, name) is not None


def is_python_library(name: str) -> bool:
    """Whether a file of this name is the interpreter, on Linux or on Windows."""
    return re.fullmatch(_PYTHON_LIBRARY, name) is not None
