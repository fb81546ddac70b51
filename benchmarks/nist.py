"""Reads NIST's Statistical Reference Datasets for regression."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_GAUSS = "b1*exp(-b2*x) + b3*exp(-(x-b4)^2/b5^2) + b6*exp(-(x-b7)^2/b8^2)"
_LANCZOS = "b1*exp(-b2*x) + b3*exp(-b4*x) + b5*exp(-b6*x)"
_CUBICS = "(b1 + b2*x + b3*x^2 + b4*x^3) / (1 + b5*x + b6*x^2 + b7*x^3)"
NONLINEAR = {
    "Bennett5": "b1*(b2+x)^(-1/b3)",
    "BoxBOD": "b1*(1-exp(-b2*x))",
    "Chwirut1": "exp(-b1*x)/(b2+b3*x)",
    "Chwirut2": "exp(-b1*x)/(b2+b3*x)",
    "DanWood": "b1*x^b2",
    "ENSO": "b1 + b2*cos(2*pi*x/12) + b3*sin(2*pi*x/12) + b5*cos(2*pi*x/b4) + b6*sin(2*pi*x/b4)"
    " + b8*cos(2*pi*x/b7) + b9*sin(2*pi*x/b7)",
    "Eckerle4": "(b1/b2)*exp(-0.5*((x-b3)/b2)^2)",
    "Gauss1": _GAUSS,
    "Gauss2": _GAUSS,
    "Gauss3": _GAUSS,
    "Hahn1": _CUBICS,
    "Kirby2": "(b1 + b2*x + b3*x^2) / (1 + b4*x + b5*x^2)",
    "Lanczos1": _LANCZOS,
    "Lanczos2": _LANCZOS,
    "Lanczos3": _LANCZOS,
    "MGH09": "b1*(x^2+x*b2) / (x^2+x*b3+b4)",
    "MGH10": "b1*exp(b2/(x+b3))",
    "MGH17": "b1 + b2*exp(-x*b4) + b3*exp(-x*b5)",
    "Misra1a": "b1*(1-exp(-b2*x))",
    "Misra1b": "b1*(1-(1+b2*x/2)^(-2))",
    "Misra1c": "b1*(1-(1+2*b2*x)^(-0.5))",
    "Misra1d": "b1*b2*x/(1+b2*x)",
    "Nelson": "b1 - b2*x[0]*exp(-b3*x[1])",
    "Rat42": "b1/(1+exp(b2-b3*x))",
    "Rat43": "b1/(1+exp(b2-b3*x))^(1/b4)",
    "Roszman1": "b1 - b2*x - arctan(b3/(x-b4))/pi",
    "Thurber": _CUBICS,
}


def _polynomial(degree):
    return " + ".join(f"B{k}*x^{k}" for k in range(degree + 1))


LINEAR = {
    "Filip": _polynomial(10),
    "Longley": "B0 + " + " + ".join(f"B{k + 1}*x[{k}]" for k in range(6)),
    "Norris": _polynomial(1),
    "Pontius": _polynomial(2),
    "Wampler1": _polynomial(5),
}


@dataclass
class Reference:
    name: str
    formula: str
    x: np.ndarray
    y: np.ndarray
    starts: list
    certified: dict
    errors: dict
    squares: float | None


def read(data_folder, name):
    path = Path(data_folder, "nist", *["linear"] * (name in LINEAR), f"{name}.dat")
    lines = path.read_text().splitlines()
    table = np.loadtxt(lines[60:])
    found = [re.match(r"\s*([bB]\d+)\s+=?((?:\s+[-\d.E+]+){2,4})\s*$", line) for line in lines[:60]]
    rows = {match[1]: [float(n) for n in match[2].split()] for match in found if match}
    squares = [float(line.split()[-1]) for line in lines if line.startswith("Residual Sum of")]
    return Reference(
        name,
        (NONLINEAR | LINEAR)[name],
        table[:, 1:].squeeze(),
        np.log(table[:, 0]) if name == "Nelson" else table[:, 0],
        [{k: row[start] for k, row in rows.items()} for start in range(2 * (name in NONLINEAR))],
        {k: row[-2] for k, row in rows.items()},
        {k: row[-1] for k, row in rows.items()},
        squares[0] if squares else None,
    )


def digits(found, certified):
    """The fewest correct digits among the values, up to the 11 that NIST gives."""
    errors = [abs(found[k] - value) / (abs(value) or 1) for k, value in certified.items()]
    return float(-np.log10(max(*errors, 1e-11)))
