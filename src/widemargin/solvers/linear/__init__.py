"""Regularised risk minimisation over linear functions.

problem.py poses it, losses.py has its losses, duality.py gives both sides of its gap, and choose.py
picks a solver from one of two families:

- By tiles of rows, all outputs at once (design.py): newton.py with risks.py, hessians.py and
  interior.py; its short cuts small.py and normal_equations.py; wide.py; nonnegative.py.
- By single rows or columns, an output at a time (line_design.py, bracket.py): sparse_l2.py, l1.py,
  crammer_singer.py and hard_margin.py, over dual_descent.py and proximal_newton.py.
"""
