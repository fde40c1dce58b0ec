"""The experiments of the Dual-ImRUNet paper, reproduced on the shipped paths."""
