"""Classifiers that are corrected by an estimated proportion."""
