"""Formulas as text. They are parsed against an allow-list, and never run as Python."""

from __future__ import annotations

import ast
import difflib
import functools
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fitling.errors import FitlingError, suggest
from fitling.files.names import name_key
from fitling.graph.special import lambert
from fitling.graph.symbolic import dispatch
from fitling.graph.traced import Tensor, apply, lift
from fitling.models import line_shapes
from fitling.models.activations import hard_sigmoid, relu, sigmoid

MOST_CHARACTERS = 10_000
_MOST_DEPTH = 200

_OF_ONE_NUMBER = [
    "abs",
    "angle",
    "conj",
    "imag",
    "real",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctanh",
    "cbrt",
    "ceil",
    "cos",
    "cosh",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "log",
    "log10",
    "log1p",
    "log2",
    "sign",
    "sin",
    "sinc",
    "sinh",
    "sqrt",
    "square",
    "tan",
    "tanh",
]
_OF_TWO_NUMBERS = ["arctan2", "heaviside", "hypot", "logaddexp", "maximum", "minimum", "power"]
_SPECIAL = {
    1: "erf erfc erfcx erfinv dawsn wofz ndtr ndtri gamma gammaln digamma exp1 expi exprel logit "
    "j0 j1 y0 y1 i0 i1 i0e i1e k0 k1 ellipk ellipe",
    2: "jv yv iv kv gammainc gammaincc beta expn",
    3: "betainc hyp1f1",
    4: "hyp2f1",
}


def _of_scipy(name: str, *arguments: Tensor) -> Tensor:
    return dispatch(name, arguments, {})


_FUNCTIONS: dict[str, tuple[Callable[..., Tensor], int]] = {
    **{name: (getattr(np, name), 1) for name in _OF_ONE_NUMBER},
    **{name: (getattr(np, name), 2) for name in _OF_TWO_NUMBERS},
    **{f"a{name}": (getattr(np, f"arc{name}"), 1) for name in ("sin", "cos", "tan")},
    **{f.__name__: (f, 1) for f in (sigmoid, hard_sigmoid, relu)},
    "ln": (np.log, 1),
    "max": (np.maximum, 2),
    "min": (np.minimum, 2),
    "where": (np.where, 3),
    "clip": (np.clip, 3),
    "expit": (sigmoid, 1),
    "lambertw": (lambda x: apply(lambert, x, 0.0), 1),
    **{f.__name__: (f, f.__code__.co_argcount) for f in line_shapes.ALL},
    **{
        name: (functools.partial(_of_scipy, name), arity)
        for arity, names in _SPECIAL.items()
        for name in names.split()
    },
}
_OPERATORS: dict[type[ast.AST], Callable[..., Tensor]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_NAME = re.compile(r"`([^`]+)`|(?<![\w.])(?:np\.|numpy\.)?([^\W\d]\w*)")

Term = Callable[[Mapping[str, Tensor], Callable[[float], Tensor]], Tensor]
"""Part of a formula: a function of the names' values, and of a way to make constants."""


class Formula:
    """Arithmetic on names. Which of them are inputs, and which parameters, depends on the data."""

    def __init__(self, text: str) -> None:
        if len(text) > MOST_CHARACTERS:
            raise FitlingError(
                f"The formula is too long: {len(text):,} characters, and the limit is "
                f"{MOST_CHARACTERS:,}. Write the model as a Python function."
            )
        self.text, self.names = text, list[str]()
        # Every name is replaced, so that `lambda` or `my column` is a name like any other.
        self._aliases: dict[str, str] = {}
        self._quoted = {match[1] for match in _NAME.finditer(text)}
        source = " ".join(_NAME.sub(self._alias, text).replace("^", "**").split())
        try:
            if re.search(r"[^\w\s.+\-*/()\[\],<>=!]|\d\.?v\d", source):
                raise SyntaxError
            self.term = self._parsed(ast.parse(source, mode="eval").body, depth=0)
        except (SyntaxError, RecursionError, MemoryError, OverflowError):
            raise self._not_arithmetic() from None

    def _alias(self, match: re.Match[str]) -> str:
        alias = f"v{len(self._aliases)}"
        self._aliases[alias] = match[1] or match[2]
        return f" {alias}"

    def _not_arithmetic(self) -> FitlingError:
        return FitlingError(
            f"The formula {self.text!r:.120} is not arithmetic. Write only its right-hand side, "
            "from numbers, names, + - * / ^, brackets and functions such as exp; 2x is 2*x."
        )

    def _spelling(self, node: ast.AST) -> str:
        if not (isinstance(node, ast.Name) and node.id in self._aliases):
            raise self._not_arithmetic()
        return self._aliases[node.id]

    def _parsed(self, node: ast.AST, depth: int) -> Term:
        if depth > _MOST_DEPTH:
            raise FitlingError(f"The formula is too long: it nests over {_MOST_DEPTH} operations.")
        function: Callable[..., Tensor]
        match node:
            case ast.Constant(value=int() | float() as value):
                number = float(value)
                return lambda values, constant: constant(number)
            case ast.Constant(value=complex() as imaginary):
                return lambda values, constant: 1j * constant(imaginary.imag)
            case ast.Name():
                name = self._spelling(node)
                self.names += [name] * (name not in self.names)
                return lambda values, constant: values[name]
            case ast.Subscript(value=array, slice=ast.Constant(value=int() as position)):
                function, operands = operator.itemgetter(position), [array]
            case ast.Subscript(value=array, slice=ast.Tuple(elts=places)) if all(
                isinstance(k, ast.Constant) and type(k.value) is int for k in places
            ):
                function, operands = (
                    operator.itemgetter(tuple(map(ast.literal_eval, places))),
                    [array],
                )
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                function, operands = _OPERATORS[type(op)], [operand]
            case (
                ast.BinOp(left=left, op=op, right=right)
                | ast.Compare(left=left, ops=[op], comparators=[right])
            ) if type(op) in _OPERATORS:
                function, operands = _OPERATORS[type(op)], [left, right]
            case ast.Call(func=called, args=operands, keywords=[]):
                function = _function_named(self._spelling(called), len(operands))
            case _:
                raise self._not_arithmetic()
        terms = [self._parsed(operand, depth + 1) for operand in operands]
        return lambda values, constant: function(*[term(values, constant) for term in terms])

    def inputs_among(self, columns: Sequence[str], declared: Sequence[str] = ()) -> dict[str, str]:
        """The column for each name that is one. A near miss is refused, unless it is declared."""
        found = {column: column for column in columns if column in self.names}
        others = [name for name in self.names if name not in (*found, *declared, "pi")]
        alike = {
            name: matches[0]
            for name in others
            if len(matches := [c for c in columns if name_key(c) == name_key(name)]) == 1
            and matches[0] not in found
        }
        # Single letters are everyday parameter names: A beside a column a is no input.
        found |= {name: c for name, c in alike.items() if len(name) > 1 or name.lower() in "xyz"}
        found = found or (alike if len(alike) == 1 else {})
        unused = [column for column in columns if column not in found.values()]
        for name in (name for name in others if name not in found):
            if name in self._quoted:
                raise FitlingError(f"No column is named {name!r}. {suggest(name, columns)}")
            if near := next((column for column in unused if _is_near_miss(name, column)), None):
                raise FitlingError(
                    f"The formula's {name!r} is nearly the column {near!r}. Spell it as the column "
                    "is spelt, between backticks if it has spaces or signs, or give it a starting "
                    "value if it is a parameter."
                )
        return dict(sorted(found.items(), key=lambda item: columns.index(item[1])))

    def bound_to(
        self, inputs: Sequence[str], is_table: bool
    ) -> tuple[Callable[..., Tensor], list[str]]:
        """The formula as a function of one example and its parameters, and their names."""
        parameters = [name for name in self.names if name not in (*inputs, "pi")]

        def function(x: Tensor, *theta: Tensor) -> Tensor:
            values = {"pi": lift(math.pi, x), **dict(zip(parameters, theta, strict=True))}
            values |= {name: x[k] if is_table else x for k, name in enumerate(inputs)}
            return self.term(values, lambda number: lift(number, x))

        return function, parameters


def _is_near_miss(name: str, column: str) -> bool:
    a, b = (re.sub(r"[\W_]", "", text).casefold() for text in (name, column))
    return len(a) > 1 and (
        a == b or (len(a) > 2 and difflib.SequenceMatcher(a=a, b=b).ratio() >= 0.75)
    )


def _function_named(name: str, arguments: int) -> Callable[..., Tensor]:
    if name not in _FUNCTIONS:
        raise FitlingError(
            f"A formula has no function {name!r}; for a product write {name}*(...). "
            + suggest(name, _FUNCTIONS)
        )
    function, arity = _FUNCTIONS[name]
    if arguments != arity:
        raise FitlingError(f"{name} takes {arity} argument(s), but the formula gives {arguments}.")
    return function
