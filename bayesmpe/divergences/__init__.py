"""Divergences between distributions, estimated directly from samples."""
