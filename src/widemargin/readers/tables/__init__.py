"""Tables as people keep them: delimited text, xlsx and Parquet.

A file becomes rows of cells (`text`, `workbook`, `parquet`), in which `layout` finds the header and
`body` the end of the data. From `assembly` on, data frames take the same way, without Polars.
"""
