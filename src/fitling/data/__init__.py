"""What users hold (arrays, frames, tables), as checked rows of numbers."""
