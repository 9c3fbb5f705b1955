"""Label noise: how often each true class is recorded as each label."""
