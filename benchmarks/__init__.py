"""Timing compiled models beside LiteRT: `make bench`."""
