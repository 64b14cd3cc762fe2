"""The names in `trimsgd.dynamics`, for code that must not wait for torch to load."""

NAMES = ("gd", "gld-const", "gld-dynamic", "gld-diag", "gld-leading", "gld-hessian", "gld-top-eigen", "sgd")
