"""Passes that tidy or speed up the IR and leave its level as it is."""
