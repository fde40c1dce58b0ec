"""Training any learned codec, and exporting it as a bundle."""
