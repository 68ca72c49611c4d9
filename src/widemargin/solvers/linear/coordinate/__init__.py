"""Methods that visit one row or one column at a time, for one output at a time.

dual_descent.py and proximal_newton.py are the methods. They read the data through line_design.py,
and report to bounds.py.
"""
