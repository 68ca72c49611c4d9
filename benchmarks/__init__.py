"""Speed, memory and accuracy of widemargin beside its peers. Run `python -m benchmarks --help`."""
