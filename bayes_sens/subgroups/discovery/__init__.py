"""Subgroups with an effect, selected with a controlled false discovery rate."""
