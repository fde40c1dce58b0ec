"""The gRPC contract: stubs generated from proto/csilink/v1, and their converters."""
