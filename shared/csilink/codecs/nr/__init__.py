"""The codebooks of 5G NR (TS 38.214, clause 5.2.2.2), at ranks 1 to 4."""
