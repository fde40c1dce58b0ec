"""The UE service, which encodes a downlink channel into a report of a few bits."""
