"""Reads a network's structure off its traced program."""
