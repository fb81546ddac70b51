"""Models outside the process that fitted them: loading and exporting."""
