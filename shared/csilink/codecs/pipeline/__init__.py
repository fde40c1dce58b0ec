"""The steps that every report passes through, at the UE and at the BS."""
