"""Trained models at work: runtimes, whole boards and the cut plan."""
