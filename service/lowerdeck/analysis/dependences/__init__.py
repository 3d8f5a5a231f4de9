"""Which accesses to memory may touch the same element, and in which iterations.

Exact where subscripts, bounds and conditions are affine. Anything else is taken to have any value, so an answer errs
only towards a conflict.
"""

from lowerdeck.analysis.dependences.accesses import Access, accesses_in
from lowerdeck.analysis.dependences.conflicts import Conflict, Dependences, Order
from lowerdeck.analysis.dependences.instances import Instance, Term, conjunction, differ, disjunction, precedes

__all__ = [
    "Access",
    "Conflict",
    "Dependences",
    "Instance",
    "Order",
    "Term",
    "accesses_in",
    "conjunction",
    "differ",
    "disjunction",
    "precedes",
]
