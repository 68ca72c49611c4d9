"""Every problem with an L1 term, dense or sparse:

    minimise  l1 |w|_1 + l2/2 |w|^2 + sum_i costs_i loss(y_i, <w, x_i> + b)

by `proximal_newton` on a copy of the data by columns, until the relative duality gap is `tol`.
With the hinge this is a linear program, on which the augmented Lagrangian method ends after
finitely many moves of its anchor (Bertsekas 1975). Weights outside the support are exactly zero.
"""

from widemargin.solvers.linear.coordinate import proximal_newton
from widemargin.solvers.linear.coordinate.bounds import solve_outputs
from widemargin.solvers.linear.coordinate.line_design import LineDesign
from widemargin.solvers.linear.problem import Effort, LinearProblem
from widemargin.solvers.solution import Solution


def solve(problem: LinearProblem, effort: Effort) -> Solution:
    design = LineDesign.of_columns(problem, effort.threads)
    return solve_outputs(proximal_newton.minimise, design, problem, effort)
