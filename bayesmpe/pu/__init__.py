"""Positive-unlabeled data: the share of positives among the unlabeled rows."""
