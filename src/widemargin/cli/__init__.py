"""The command line: parse arguments, call the library, print.

A command imports the library inside its function, so that `--help` loads nothing heavy.
"""
