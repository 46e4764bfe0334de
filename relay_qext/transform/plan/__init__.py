"""From a graph of kernel calls to a program: the order of its steps, and the place of each tensor."""
