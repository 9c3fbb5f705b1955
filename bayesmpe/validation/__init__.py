"""Validation of user input and its conversion to arrays and labels."""
