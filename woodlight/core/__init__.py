"""Settings, boxes, image decoding and the weights file. Imports nothing heavy."""
