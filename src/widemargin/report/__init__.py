"""The HTML report: one page that holds everything it shows. It needs the `plot` extra."""
