"""How far to trust θ: standard errors and bands."""
