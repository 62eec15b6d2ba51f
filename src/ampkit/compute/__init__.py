"""Array plumbing: elementwise formulas, their compilation, and threads. Knows nothing of AMP."""
