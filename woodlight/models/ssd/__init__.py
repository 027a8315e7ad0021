"""Single-shot detectors on default boxes."""
