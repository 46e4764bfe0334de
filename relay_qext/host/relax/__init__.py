"""TVM 0.27: Relax graphs over `tirx`."""
