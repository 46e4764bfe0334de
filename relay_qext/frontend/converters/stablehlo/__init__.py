"""The StableHLO operators that the interpreter runs. Those that call subgraphs are in `control_flow`."""
