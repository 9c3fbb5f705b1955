"""Checks of identifiability and goodness of fit, and the findings that they report."""
