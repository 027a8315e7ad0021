"""Plain torch networks and their losses."""
