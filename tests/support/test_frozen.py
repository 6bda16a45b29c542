"""`frozen` against the standard decorator that it stands in for."""

import pickle
from dataclasses import asdict, dataclass, field, replace

import pytest

from nativefix._model.frozen import frozen


def family(decorator):
    @decorator()
    class Point:
        x: int
        label: str = field(default="", compare=False)
        secret: int = field(default=0, repr=False)

    @decorator()
    class Twin(Point):
        pass

    @decorator(eq=False, kw_only=True)
    class Place:
        x: int

    @decorator()
    class Nothing:
        def __repr__(self):
            return "nothing"

    points = [Point(1), Point(1, "a"), Point(2), Point(1, secret=1), replace(Point(2), x=1)]
    return [*points, Twin(1), Place(x=1), Place(x=1), Nothing(), Nothing()]


@pytest.mark.parametrize(
    "view",
    [
        lambda each, others: repr(each),
        lambda each, others: asdict(each),
        lambda each, others: [each == other for other in (*others, 1, (1,))],
        lambda each, others: [each in {other} for other in others],
    ],
    ids=["repr", "fields", "equality", "hash"],
)
def test_instances_behave_as_frozen_dataclasses(view):
    ours, standard = family(frozen), family(lambda **options: dataclass(frozen=True, **options))
    assert [view(x, ours) for x in ours] == [view(x, standard) for x in standard]


@frozen
class Sent:
    name: str


def test_instances_can_go_to_another_process():
    assert pickle.loads(pickle.dumps(Sent("a"))) == Sent("a")
