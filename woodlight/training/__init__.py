"""One tracked training run of any detector."""
