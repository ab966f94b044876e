"""The engineer's own features: arithmetic on a run's sensors, which is parsed and never run as code."""

import ast
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

STATISTICS = ("mean", "sum", "std", "min", "max", "median", "active_median", "active_count", "slope", "gain")
_LONGEST = 500  # characters
_FUNCTIONS: dict[str, Callable[..., Any]] = {"abs": np.abs, "exp": np.exp, "log": np.log, "sqrt": np.sqrt}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_ALLOWED = (
    f"use sensors, numbers, + - * / **, {', '.join(_FUNCTIONS)}, a statistic such as max(sensor) or "
    "mean(sensor, 'recipe step'), and duration('recipe step')"
)


class Term(NamedTuple):
    """A statistic of a sensor. Without a recipe `step`, it is taken over the whole run."""

    sensor: str
    step: str | None = None
    statistic: str = "mean"


@dataclass(frozen=True)
class Expression:
    """A term, a number, or a function of further expressions."""

    value: Term | float | Callable[..., Any]
    arguments: tuple["Expression", ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read an expression, or raise a `ValueError` that says what is wrong with it."""
        if len(text) > _LONGEST:
            raise ValueError(f"it is longer than {_LONGEST} characters; split it into several features")
        try:
            expression = cls._of(ast.parse(" ".join(text.splitlines()).strip(), mode="eval").body)
        except (SyntaxError, RecursionError) as error:
            raise ValueError(
                f"{text!r} cannot be read; put a name with spaces or signs in 'quotes'"
            ) from error
        if not any(expression.terms()):
            raise ValueError(f"{text!r} names no sensor")
        return expression

    def terms(self) -> Iterator[Term]:
        if isinstance(self.value, Term):
            yield self.value
        for argument in self.arguments:
            yield from argument.terms()

    def evaluate(self, look_up: Callable[[Term], np.ndarray]) -> Any:
        if isinstance(self.value, Term):
            return look_up(self.value)
        if isinstance(self.value, float):
            return np.float64(self.value)
        return self.value(*(argument.evaluate(look_up) for argument in self.arguments))

    @classmethod
    def _of(cls, node: ast.expr) -> Self:
        match node:
            case ast.Name(name) | ast.Constant(str(name)):
                return cls(Term(name))
            case ast.Constant(int(number) | float(number)):
                return cls(float(str(number)))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return cls(_OPERATORS[type(sign)], (cls._of(left), cls._of(right)))
            case ast.UnaryOp(unary, operand) if type(unary) in _OPERATORS:
                return cls(_OPERATORS[type(unary)], (cls._of(operand),))
            case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
                return cls(_FUNCTIONS[name], (cls._of(argument),))
            case ast.Call(ast.Name("duration"), [] | [_] as step, []):
                return cls(Term("", _step(step), "duration"))
            case ast.Call(ast.Name(name), [ast.Name(sensor) | ast.Constant(str(sensor)), *step], []) if (
                name in STATISTICS
            ):
                return cls(Term(sensor, _step(step), name))
        raise ValueError(f"{ast.unparse(node)!r} is not allowed; {_ALLOWED}")


def _step(arguments: list[ast.expr]) -> str | None:
    match arguments:
        case []:
            return None
        case [ast.Name(name) | ast.Constant(str(name))]:
            return name
        case [ast.Constant(int(number))]:
            return str(number)
    raise ValueError(f"{', '.join(map(ast.unparse, arguments))!r} is not one recipe step; {_ALLOWED}")
