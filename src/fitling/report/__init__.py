"""What people look at: progress, text and pictures, all drawn from plain arrays."""
