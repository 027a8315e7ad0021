"""One-stage detectors on a grid: a file per version, and the parts that they share."""
