"""What users call: `compile`, `verify`, `inspect` and the `tvmc` command."""
