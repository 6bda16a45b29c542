"""`dataclass(frozen=True)` for private classes, at a quarter of its cost in every start.

That compiles six methods for each class, which took a tenth of `doctor`'s time. Here only
`__init__` is compiled, and it is the type checker that refuses assignments.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar, overload

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:  # `typing` has it from Python 3.11.

    def dataclass_transform(**_options):
        return lambda decorator: decorator


_T = TypeVar("_T")


@overload
def frozen(cls: type[_T], /) -> type[_T]: ...
@overload
def frozen(*, eq: bool = True, kw_only: bool = False) -> Callable[[type[_T]], type[_T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: Any = None, /, *, eq: bool = True, kw_only: bool = False) -> Any:
    """`field`, `replace` and `asdict` work as for any dataclass."""
    if cls is None:
        return lambda cls: frozen(cls, eq=eq, kw_only=kw_only)  # type: ignore[call-overload]
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` works one out, slowly.
    dataclass(eq=False, repr=False, kw_only=kw_only)(cls)
    shared: dict[str, object] = {"__repr__": _repr}
    if eq:
        compared = attrgetter("__class__", *(each.name for each in fields(cls) if each.compare))
        shared["__eq__"] = lambda self, other: (
            compared(self) == compared(other) if type(other) is type(self) else NotImplemented
        )
        shared["__hash__"] = lambda self: hash(compared(self))
    for name in shared.keys() - vars(cls).keys():
        setattr(cls, name, shared[name])
    return cls


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
