"""Tables as people keep them: delimited text, xlsx and Parquet.

A file becomes rows of cells (`delimited`, `workbook`), in which `layout` finds the header and
`rows` the end of the data. `kinds` turns cells into numbers, dates and text, for data frames too.
`options`, `names`, `marks`, `numbers`, `dates` and `kinds` never import Polars.
"""
