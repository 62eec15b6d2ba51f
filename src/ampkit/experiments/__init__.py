"""Experiments and their pictures, built on the public interface."""
