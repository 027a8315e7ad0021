"""Labelled folders to batches."""
