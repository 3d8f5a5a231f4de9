"""The iterations of a producer that each iteration of a consumer needs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from lowerdeck.analysis.dependences import solver
from lowerdeck.analysis.dependences.accesses import accesses_in
from lowerdeck.analysis.dependences.conflicts import Conflict, Dependences
from lowerdeck.analysis.dependences.instances import Instance, System, Term, conjunction, differ, precedes
from lowerdeck.dialects import affine
from lowerdeck.dialects.affine.memory import Access as AffineAccess
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.operation import Value

_MAX_FLOWS = 32  # pairs of a store and a load


class Slice:
    """A box of the iterations of the band `producer`, for each iteration of the nested loops `hosts`.

    `box` gives some of the band's loops a first and a last value, as a map of `inputs`. The others run in full. The
    box lies inside the band's own bounds, and holds each iteration that writes what the hosts' iteration reads.
    """

    def __init__(self, producer: Sequence[affine.ForOp], hosts: Sequence[affine.ForOp], dependences: Dependences):
        self.producer, self.hosts, self._dependences = producer, hosts, dependences
        self._scopes = (producer[0], hosts[0])
        self._produced, self._consumed = accesses_in(producer[0]), accesses_in(hosts[-1])
        self._variables = [loop.body.entry.args[0] for loop in hosts]
        self._parameters = self._outside_values()
        self.inputs = [*self._variables, *self._parameters]
        self.box: dict[affine.ForOp, AffineMap] = {}
        if self._has_plain_bounds() and (flows := self._flows()):
            for position, loop in enumerate(producer):
                if ends := solver.extent(flows, position):
                    self._narrow(loop, AffineMap(len(self.inputs), 0, ends))

    def repeats(self) -> bool:
        """Whether one iteration of the producer may be in two boxes."""
        system = System(self._scopes)
        produced = Instance(system, self.producer[-1].body.entry.terminator)
        system.constraints.append(differ(self._host_of(produced), self._host_of(produced)))
        return not solver.is_empty(system.relation())

    def is_complete(self) -> bool:
        """Whether each iteration of the producer is in some box."""
        system = System(self._scopes)
        produced = Instance(system, self.producer[-1].body.entry.terminator)
        sides = [produced.term(value) for value in self._parameters], produced.iteration(*self.producer)
        everything = system.relation(*sides)
        self._host_of(produced)
        return system.is_exact and solver.is_subset(everything, system.relation(*sides))

    def reordered(self) -> Conflict | None:
        """A conflict whose order changes if each box runs at the start of its iteration of the hosts."""

        def comes_late(produced: Instance, consumed: Instance) -> str:
            return precedes(consumed.iteration(*self.hosts), self._host_of(produced))

        def swapped(one: Instance, other: Instance) -> str:
            before = precedes(one.iteration(*self.producer), other.iteration(*self.producer))
            return conjunction([before, precedes(self._host_of(other), self._host_of(one))])

        find = self._dependences.find
        return find(self._produced, self._consumed, self._scopes, comes_late) or find(
            self._produced, self._produced, self._scopes, swapped
        )

    def _host_of(self, produced: Instance) -> list[Term]:
        """Any iteration of the hosts whose box holds this execution."""
        host = Instance(produced.system, self.hosts[-1].body.entry.terminator)
        for loop, ends in self.box.items():
            (first, last), (at,) = host.apply(ends, self.inputs), produced.iteration(loop)
            host.system.constraints.append(f"{first} <= {at} <= {last}")
        return host.iteration(*self.hosts)

    def _outside_values(self) -> list[Value]:
        inside = dict.fromkeys(op for scope in self._scopes for op in scope.walk())
        found = [value for op in inside if isinstance(op, AffineAccess) for value in op.map_inputs]
        found = [*self._bound_operands(), *found]
        return [value for value in dict.fromkeys(found) if value.block and value.block.parent_op not in inside]

    def _bound_operands(self) -> list[Value]:
        return [value for loop in (*self.producer, *self.hosts) for _, inputs in loop.bindings() for value in inputs]

    def _has_plain_bounds(self) -> bool:
        return set(self.inputs).issuperset(self._bound_operands())

    def _flows(self) -> list[str]:
        """For each store and load, the relation from the inputs to the iterations that write what is read."""
        writes = [access for access in self._produced if access.writes]
        pairs = list(islice(self._dependences.suspects(writes, self._consumed), _MAX_FLOWS + 1))
        relations = []
        for write, read in pairs if len(pairs) <= _MAX_FLOWS else ():
            system = System(self._scopes)
            produced, consumed = Instance(system, write.op), Instance(system, read.op)
            self._dependences.equate(write, produced, read, consumed)
            inputs = [consumed.term(value) for value in self.inputs]
            relations.append(system.relation(inputs, produced.iteration(*self.producer)))
        return relations

    def _narrow(self, loop: affine.ForOp, ends: AffineMap) -> None:
        """Takes these ends for the loop, if all between them are values of its variable, and not all of its values."""

        def values(*, between_ends: bool) -> str | None:
            system = System((loop, self.hosts[0]))
            host = Instance(system, self.hosts[-1].body.entry.terminator)
            if between_ends:
                (first, last), at = host.apply(ends, self.inputs), system.variable()
                system.constraints.append(f"{first} <= {at} <= {last}")
                outputs: Sequence[Term] = [at]
            else:
                outputs = Instance(system, loop.body.entry.terminator).iteration(loop)
            relation = system.relation([host.term(value) for value in self.inputs], outputs)
            return relation if system.is_exact else None

        part, whole = values(between_ends=True), values(between_ends=False)
        if part and whole and solver.is_subset(part, whole) and not solver.is_subset(whole, part):
            self.box[loop] = ends
