"""`typing.NamedTuple` without the checks and generated code that cost the hook milliseconds."""

from operator import itemgetter

__all__ = ["NamedTuple"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NamedTuple
else:

    class _Maker(type):
        def __new__(cls, name, bases, body):
            fields = tuple(body.get("__annotations__", ()))
            body["_defaults"] = {field: body.get(field, ...) for field in fields}
            body.update({field: property(itemgetter(at)) for at, field in enumerate(fields)})
            body.update(__slots__=(), __match_args__=fields, _fields=fields)
            return super().__new__(cls, name, bases, body)

    class NamedTuple(tuple, metaclass=_Maker):
        def __new__(cls, *values, **named):
            if named or len(values) != len(cls._fields):
                rest = {**cls._defaults, **named} if named else cls._defaults
                values += tuple(rest.values())[len(values) :]
                if len(values) != len(cls._fields) or ... in values:
                    raise TypeError(f"the fields of {cls.__name__} are {', '.join(cls._fields)}")
            return tuple.__new__(cls, values)

        def __getnewargs__(self):
            return tuple(self)

        def __repr__(self):
            fields = (f"{field}={value!r}" for field, value in self._asdict().items())
            return f"{type(self).__name__}({', '.join(fields)})"

        def _asdict(self):
            return dict(zip(self._fields, self))

        def _replace(self, **changes):
            return type(self)(**{**self._asdict(), **changes})
