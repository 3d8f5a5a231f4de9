"""The rocdl dialect."""
