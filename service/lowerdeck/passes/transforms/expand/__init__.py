"""Passes that rewrite ops into simpler ones, on the way to the conversions."""
