"""Named rewrites of the graph. `table` lists them in order, and the other modules hold one each."""
