"""Packs of dense and convolutional networks as one tensor program, with backward passes written by hand."""
