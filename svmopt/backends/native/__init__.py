"""svmopt's own solvers. Python steers each one, and short compiled loops do the work."""
