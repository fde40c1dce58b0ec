"""Scoring codecs on channels, for `csilink evaluate`. See docs/evaluation.md.

A source (`sources`) yields blocks of stationary or moving users (`stationary`, `mobility`), which
are split into chunks (`blocks`). One driver (`comparison`) sends each chunk's reports through every
codec (`sessions`), and scores the precoders on the true downlink (`scoring`).
"""
