"""The glue to PyTensor and PyMC. Every private name of theirs that we use is in this package."""
