"""Trained codecs: their bundles on disk, and the scheme that runs a bundle's networks."""
