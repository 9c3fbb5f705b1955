"""The estimators that users call. They prepare statistics and label the results."""
