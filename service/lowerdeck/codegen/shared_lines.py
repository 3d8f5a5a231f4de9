"""The source positions of loop nests that share one function. A pass records them, and a fault's report reads them."""

from __future__ import annotations

from lowerdeck.ir.location import Position

# By the position of a call: for each op of the shared function, its position in the nest that the call replaces.
SharedLines = dict[Position, dict[Position, Position]]
