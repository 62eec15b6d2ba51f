"""State evolution when the solver is not the Bayes-optimal one."""
