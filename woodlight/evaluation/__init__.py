"""Predictions and truth to numbers and plots."""
