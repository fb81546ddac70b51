"""Step 3, improve: optimizers, least squares and starting values. They return plain records."""
