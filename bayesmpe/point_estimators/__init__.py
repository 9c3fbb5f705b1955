"""The classical estimators, which give no interval."""
