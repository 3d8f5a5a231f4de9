"""The IR: operations, values, types, attributes, and the tools that check and rewrite them."""
