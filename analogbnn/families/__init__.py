"""Families of networks that are built from the user's own parts."""
