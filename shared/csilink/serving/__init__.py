"""The base of the UE and BS services: lifecycle, limits, health, metrics and HTTP."""
