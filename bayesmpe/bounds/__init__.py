"""The share of a known component in a mixture, from scores that rise with it."""
