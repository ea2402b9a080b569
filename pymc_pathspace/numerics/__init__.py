"""Recursions, references and Markov kernels on plain arrays. Nothing here knows PyMC."""
