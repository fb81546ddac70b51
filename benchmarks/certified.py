"""Fails unless fits reach NIST's certified digits, from NIST's starts and from none.

python benchmarks/certified.py DATA_FOLDER
"""

import sys

import nist

import fitling as fl

DIGITS, ERROR_DIGITS = 6, 4


def shortfalls(problem):
    for number, start in enumerate(problem.starts or [None], 1):
        fit = fl.fit(problem.formula, problem.x, problem.y, start)
        digits = nist.digits(fit.params, problem.certified)
        if digits < DIGITS or not fit.converged:
            yield f"from start {number}, {digits:.1f} digits and {fit.status}"
        # Lanczos1's residuals are rounding error, and so are its certified standard errors.
        if problem.name != "Lanczos1" and nist.digits(fit.stderr, problem.errors) < ERROR_DIGITS:
            yield f"from start {number}, the standard errors are off"
    if problem.starts:
        # With no start, terms may come in another order, so the sum of squares is compared.
        fit = fl.fit(problem.formula, problem.x, problem.y, loss=fl.l2_loss)
        if fit.loss > problem.squares * (1 + 10**-DIGITS) + 1e-24 or not fit.converged:
            yield f"with no start, {fit.loss:.10g} for {problem.squares:.10g}, and {fit.status}"


if __name__ == "__main__":
    problems = [nist.read(sys.argv[1], name) for name in (*nist.NONLINEAR, *nist.LINEAR)]
    if found := [f"{problem.name}: {text}" for problem in problems for text in shortfalls(problem)]:
        sys.exit("\n".join(found))
    print(f"All {len(problems)} of NIST's problems reach their certified values.")
