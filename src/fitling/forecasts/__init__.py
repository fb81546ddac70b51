"""The coming values of series."""
