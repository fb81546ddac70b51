"""Starts for least squares, where the user gives none or a poor one."""
