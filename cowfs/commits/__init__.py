"""Carrying the commits of a workspace onto its parent, and over to it."""
