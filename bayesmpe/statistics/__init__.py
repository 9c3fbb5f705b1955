"""Summaries of the data, of a size that does not depend on the number of rows."""
