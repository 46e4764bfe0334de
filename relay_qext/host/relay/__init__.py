"""TVM 0.19: Relay graphs over `tir`."""
