"""Carry out a plan, here or on a cluster, and keep what a study file already has."""
