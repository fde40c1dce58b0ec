"""pathcode in torch: one design for a ULA, and one for a UPA."""
