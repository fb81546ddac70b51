"""Step 2, measure: losses, and the problem that a loss, a model and data make together."""
