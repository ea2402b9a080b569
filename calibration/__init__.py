"""Simulation-based calibration of every family of process under every step."""
