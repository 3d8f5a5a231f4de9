"""The passes on linalg ops."""
