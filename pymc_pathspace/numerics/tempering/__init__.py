"""Sampling across modes: a ladder of temperatures, and a reference for each mode on each rung."""
