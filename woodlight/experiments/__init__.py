"""Optuna studies over runs, and runs to tables and the report."""
