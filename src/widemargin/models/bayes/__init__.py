"""The Bayes classifier, and one file for each kind of class density."""
