"""Physical-layer signal processing around the codecs."""
