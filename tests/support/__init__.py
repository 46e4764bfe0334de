"""Models that the tests write, and the interpreter that judges them."""
