"""Data files in, and model files in and out."""
