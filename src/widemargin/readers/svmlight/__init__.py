"""The LIBSVM / svmlight text format."""
