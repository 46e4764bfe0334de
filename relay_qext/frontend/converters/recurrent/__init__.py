"""Recurrent layers, which keep state from one step to the next."""
