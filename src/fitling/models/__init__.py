"""Step 1, guess: activations, blocks and formulas, traced into a model."""
