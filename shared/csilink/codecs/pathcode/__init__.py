"""pathcode: a learned codec that reports only what the BS cannot infer from its uplink."""
