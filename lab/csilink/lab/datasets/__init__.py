"""Sources of propagation paths (ray tracing, TR 38.901, DeepMIMO), and files of their channels."""
