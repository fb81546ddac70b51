"""Step 3, improve: a plan for a problem, the three solvers, and their solution."""
