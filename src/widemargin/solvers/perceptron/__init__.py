"""The multilayer perceptron: its passes, Adam's steps, and the loop over epochs."""
