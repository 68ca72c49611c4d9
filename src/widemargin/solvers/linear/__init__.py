"""Regularised risk minimisation over linear functions.

problem.py poses it, losses.py has its losses, duality.py gives both sides of its gap, and choose.py
picks a solver from one of the two families, primal/ and coordinate/.
"""
