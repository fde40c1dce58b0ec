"""The BS service, which decodes a payload and its own uplink into a precoder."""
