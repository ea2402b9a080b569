"""Scalar expressions for one time step, their derivatives, and the loops compiled from them."""
