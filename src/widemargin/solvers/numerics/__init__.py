"""The numerical tools that the solvers share. They know nothing of losses or kernels."""
