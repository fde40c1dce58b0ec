"""Channels: cells, layouts, layers, link quality and synthesis."""
