"""The block solver on a GPU: what holds or touches all the rows, in the array API."""
