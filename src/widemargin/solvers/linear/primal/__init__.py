"""Newton's method on the whole matrix: by tiles of rows, for all outputs at once.

newton.py is the method, on design.py, risks.py and hessians.py, and interior.py rescues it.
small.py, normal_equations.py and wide.py are its short cuts.
"""
