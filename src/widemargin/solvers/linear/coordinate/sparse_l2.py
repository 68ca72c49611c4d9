"""L2-penalised problems on sparse data:

    minimise  l2/2 |w|^2 + sum_i costs_i loss(y_i, <w, x_i> + b)

until the relative duality gap is `tol`, with outputs in parallel. The hinge, the
epsilon-insensitive loss and their squares start with `dual_descent`. Logistic and multinomial
regression, whose dual has no zeros to exploit, use `proximal_newton` alone. Without a penalty
there is no dual bound: they stop on Newton's estimate of the gap, and the certificate's is NaN.
"""

from widemargin.solvers.linear import losses
from widemargin.solvers.linear.coordinate import proximal_newton
from widemargin.solvers.linear.coordinate.bounds import solve_outputs
from widemargin.solvers.linear.coordinate.dual_descent import BoxDescent
from widemargin.solvers.linear.coordinate.line_design import LineDesign
from widemargin.solvers.linear.problem import Effort, LinearProblem
from widemargin.solvers.solution import Solution


def solve(problem: LinearProblem, effort: Effort) -> Solution:
    design = LineDesign.of_rows(problem, effort.threads)
    if problem.loss in losses.CURVED:
        return solve_outputs(proximal_newton.minimise, design, problem, effort)
    norms = design.squared_norms()
    return solve_outputs(lambda bounds: BoxDescent(bounds, norms).run(), design, problem, effort)
