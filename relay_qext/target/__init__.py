"""Targets as users write them, and the CPU of this computer."""
