"""From features to out-of-fold, calibrated scores."""
