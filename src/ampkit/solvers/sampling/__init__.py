"""Markov chains over supports, for the many modes that coherent columns give a sparse signal."""
