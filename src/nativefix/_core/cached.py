"""`functools.cached_property` without the lock that it has before Python 3.12.

All instances share that lock. A child that is forked while another thread holds it, as a data
loader's worker may be, would wait for ever.
"""

__all__ = ["cached_property"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        def __init__(self, compute):
            self._compute = compute

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
