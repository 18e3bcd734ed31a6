"""Makes a test of each combination of a function's arguments, with a name that `-k` can pick."""

import functools
import itertools
import unittest
from collections.abc import Callable, Iterable
from typing import Protocol

Test = Callable[..., None]


class Named(Protocol):
    @property
    def name(self) -> str: ...


class Variants(unittest.TestCase):
    @classmethod
    def each(cls, *choices: Iterable[Named | str]) -> Callable[[Test], Test]:
        def add(test: Test) -> Test:
            for arguments in itertools.product(*choices):
                names = [argument if isinstance(argument, str) else argument.name for argument in arguments]
                run = functools.partial(test, *arguments)
                setattr(cls, "__".join([test.__name__, *names]), lambda _, run=run: run())
            return test

        return add
