"""A model's values and sparse derivatives at one point, as generated code."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from models.evaluate import Backend, names_in, walk
from models.expressions import parse_expression
from models.form import Call, Expression, Lookup, Model, Name, Number
from models.functions import ARGUMENTS, FUNCTIONS, RESULT
from models.generation.elementary import Namespace, is_multiplied
from models.generation.lanes import is_known
from models.parsing import TIME

TIME_COLUMN = -1
Row = dict[int, Any]
"""Derivatives by column: the states, the free parameters, and `TIME_COLUMN`. One that is absent is zero."""
_POWER_SLOPE = "b == 1 if a == 0 else b*y/a"
"""By the base, from the result: a second power would take as long as the first."""


class Dual(NamedTuple):
    value: Any
    slopes: Row


@cache
def _slope_formula(text: str) -> Expression:
    return parse_expression(text, (*ARGUMENTS, RESULT))


class Point:
    """The model at given states, parameters, inputs and time. Derivatives are taken by `columns` alone."""

    def __init__(
        self,
        xp: Namespace,
        model: Model,
        states: Sequence[Any],
        parameters: Sequence[Any],
        inputs: Sequence[Any],
        time: Any,
        columns: Iterable[int] = (),
    ) -> None:
        self.xp, self.model = xp, model
        self.backend: Backend[Any] = Backend(xp, np.float64, lambda xs, ys, x: xp.lookup(xs, ys, x)[0])
        given = [known.name for group in (model.free, model.fixed, model.inputs) for known in group]
        names = [*model.states, *given, TIME]
        values = [*states, *parameters, *inputs, time]
        self.known = {name: Dual(value, {}) for name, value in zip(names, values, strict=True)}
        for column in columns:
            self.known[names[column]].slopes[column] = np.float64(1)
        self.phases: list[Row] = []
        """The slopes of every argument of a sine, cosine or tangent met so far."""

    def rates(self) -> list[Dual]:
        return self.of(list(self.model.rates.values()))

    def outputs(self) -> list[Dual]:
        return self.of([Name(name) for name in self.model.outputs])

    def initial(self) -> dict[int, Dual]:
        """By the state's place."""
        places = map(self.model.states.index, self.model.initial)
        return dict(zip(places, self.of(list(self.model.initial.values())), strict=True))

    def of(self, expressions: Sequence[Expression]) -> list[Dual]:
        needed = set[str]().union(*map(names_in, expressions))
        for name, expression in reversed(list(self.model.auxiliaries.items())):
            if name in needed:
                needed |= names_in(expression)
        for name, expression in self.model.auxiliaries.items():
            if name in needed and name not in self.known:
                self.known[name] = self._dual(expression)
        return [self._dual(expression) for expression in expressions]

    def _dual(self, expression: Expression) -> Dual:
        match expression:
            case Number(value):
                return Dual(np.float64(value), {})
            case Name(name):
                return self.known[name]
            case Lookup(xs, ys, argument):
                place = self._dual(argument)
                height, slope = self.xp.lookup(xs, ys, place.value)
                return Dual(height, {column: slope * inner for column, inner in place.slopes.items()})
            case Call(function, arguments):
                return self._chain(function, [self._dual(argument) for argument in arguments])

    def _chain(self, name: str, operands: Sequence[Dual]) -> Dual:
        function = FUNCTIONS[name]
        values = [operand.value for operand in operands]
        result = function.code(self.xp, *values)
        result = np.float64(result) if is_known(result) else result
        if function.oscillates:
            self.phases.append(operands[0].slopes)
        scope = dict(zip(ARGUMENTS, values, strict=False)) | {RESULT: result}
        slopes: Row = {}
        formulas = function.slopes
        if name == "^" and not is_multiplied(values[1]):
            formulas = _POWER_SLOPE, formulas[1]
        for operand, formula in zip(operands, formulas, strict=True):
            outer = walk(_slope_formula(formula), scope, self.backend) if operand.slopes else 0.0
            if is_known(outer, 0):
                continue
            for column, inner in operand.slopes.items():
                term = outer * inner
                if name != "*" and not is_known(inner):
                    # A branch not taken, or a saturated curve, hides even an infinite slope within it.
                    term = self.xp.where(outer == 0, np.float64(0), term)
                slopes[column] = slopes.get(column, 0.0) + term
        return Dual(result, slopes)


def is_linear(model: Model) -> bool:
    """Whether the rates are affine in the states, whatever the parameters and inputs."""
    degrees = dict.fromkeys(model.states, 1)
    for name, expression in model.auxiliaries.items():
        degrees[name] = _degree(expression, degrees)
    return all(_degree(rate, degrees) <= 1 for rate in model.rates.values())


def _degree(expression: Expression, degrees: Mapping[str, int]) -> int:
    """0 without states, 1 if affine in them, and more otherwise."""
    match expression:
        case Call("+" | "-" | "neg", arguments):
            return max(_degree(argument, degrees) for argument in arguments)
        case Call("*", (left, right)):
            return _degree(left, degrees) + _degree(right, degrees)
        case Call("/", (left, right)):
            return _degree(left, degrees) + 2 * _degree(right, degrees)
        case Name(name):
            return degrees.get(name, 0)
    return 2 * any(degrees.get(name, 0) for name in names_in(expression))


def is_plain(model: Model) -> bool:
    """Whether the equations need only sums and products."""
    return all(map(_is_plain, (*model.auxiliaries.values(), *model.rates.values())))


def _is_plain(expression: Expression) -> bool:
    match expression:
        case Call("+" | "-" | "*" | "neg", arguments):
            return all(map(_is_plain, arguments))
        case Call("^", (base, Number(2 | 3))):
            return _is_plain(base)
    return isinstance(expression, Name | Number)
