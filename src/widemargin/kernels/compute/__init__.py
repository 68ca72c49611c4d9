"""How kernel values are computed: evaluators, the layout of rows, and the compiled loops."""
