"""Iterations under a prior that denoises a whole image."""
