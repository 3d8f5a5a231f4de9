"""Conversions from one family of dialects to another."""
