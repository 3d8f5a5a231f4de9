"""normalize-memrefs: applies layout maps to subscripts, so that the buffers have the identity layout."""
