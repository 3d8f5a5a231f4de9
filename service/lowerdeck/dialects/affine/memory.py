"""The affine ops that access memory."""

from __future__ import annotations

from lowerdeck.dialects.affine.inputs import InlineMapParser, can_print_inline, print_inline, verify_input_count
from lowerdeck.dialects.affine.roles import AffineOp, Role, Roles, roles_during
from lowerdeck.dialects.memref.access import Choice
from lowerdeck.dialects.vector.memory import verify_access
from lowerdeck.ir.affine import AffineMap
from lowerdeck.ir.constraints import ANY_VECTOR, RANKED_MEMREF, element_of
from lowerdeck.ir.diagnostics import count
from lowerdeck.ir.fields import Attr, Operand, Operands, Result
from lowerdeck.ir.interfaces import ElementAccess, IndexedAccess
from lowerdeck.ir.operation import Effect, Value
from lowerdeck.ir.slips import WrongSubscripts
from lowerdeck.ir.symbols import SymbolTables
from lowerdeck.ir.types import I32, INDEX, MemRefType
from lowerdeck.syntax.formats import Element, OpState
from lowerdeck.syntax.kinds import AFFINE_MAP, BOOLEAN, Integer
from lowerdeck.syntax.parser import Parser
from lowerdeck.syntax.printer import Printer


class _Subscripts(Element):
    """`[%i + 1, symbol(%n)]`"""

    keys = ("map",)

    def parse(self, parser: Parser, state: OpState) -> None:
        subscripts = InlineMapParser(parser)
        parser.delimited("[", subscripts.expression)
        state.attrs["map"], state.operands["indices"] = subscripts.map, subscripts.refs

    def print(self, printer: Printer, op: Access) -> str:
        return f"[{', '.join(print_inline(printer, op.map, op.map_inputs))}]"


class Access(AffineOp):
    """The memref operand comes just before the map's inputs, which are the last operands."""

    map = Attr(AFFINE_MAP)

    @property
    def map_inputs(self) -> tuple[Value, ...]:
        return self.operands[len(self.signature.operands) - 1 :]

    def verify(self) -> None:
        memref = self.operands[len(self.signature.operands) - 2]
        type, given = memref.type_as(MemRefType), len(self.map.results)
        if given != type.rank:
            raise self.error(
                f"needs {count(type.rank, 'subscript')} for {type}, but has {given}",
                slip=WrongSubscripts(memref, given),
            )
        verify_input_count(self, self.map, self.map_inputs)

    def verify_strictly(self, symbols: SymbolTables) -> None:
        if self.map.symbols:
            self.verify_roles(roles_during(symbols))

    def verify_roles(self, roles: Roles) -> None:
        self.verify_tolerant_roles(roles)
        for value in self.map_inputs[self.map.dims :]:
            if roles.of(value, self) is Role.DIMENSION:
                raise self.varying_symbol_error(value, "drop the symbol( ) around it")

    def verify_tolerant_roles(self, roles: Roles) -> None:
        for value in self.map_inputs:
            if roles.of(value, self) is Role.NONE:
                raise self.role_error(value, Role.DIMENSION)

    @property
    def has_custom_form(self) -> bool:
        return can_print_inline(self.map, self.map_inputs)


class _LoadOrStore(Access, IndexedAccess):
    @property
    def subscript_map(self) -> AffineMap:
        return self.map


class LoadOp(_LoadOrStore, ElementAccess, name="affine.load"):
    """Reads the element at affine subscripts."""

    memref = Operand(RANKED_MEMREF, Effect.READ)
    indices = Operands(INDEX)
    result = Result(element_of("memref"))
    format = ("$memref", _Subscripts(), "attr-dict : type($memref)")


class StoreOp(_LoadOrStore, ElementAccess, name="affine.store"):
    """Writes the element at affine subscripts."""

    value = Operand(element_of("memref"))
    memref = Operand(RANKED_MEMREF, Effect.WRITE)
    indices = Operands(INDEX)
    format = ("$value , $memref", _Subscripts(), "attr-dict : type($memref)")


class VectorLoadOp(_LoadOrStore, name="affine.vector_load"):
    """Reads a block of elements that starts at affine subscripts."""

    memref = Operand(RANKED_MEMREF, Effect.READ)
    indices = Operands(INDEX)
    result = Result(ANY_VECTOR)
    format = ("$memref", _Subscripts(), "attr-dict : type($memref) , type($result)")

    def verify(self) -> None:
        super().verify()
        verify_access(self, self.memref, self.result)


class VectorStoreOp(_LoadOrStore, name="affine.vector_store"):
    """Writes a block of elements that starts at affine subscripts."""

    value = Operand(ANY_VECTOR)
    memref = Operand(RANKED_MEMREF, Effect.WRITE)
    indices = Operands(INDEX)
    format = ("$value , $memref", _Subscripts(), "attr-dict : type($memref) , type($value)")

    def verify(self) -> None:
        super().verify()
        verify_access(self, self.memref, self.value)


class PrefetchOp(Access, name="affine.prefetch"):
    """Hints that the element at affine subscripts will be needed soon."""

    memref = Operand(RANKED_MEMREF)
    indices = Operands(INDEX)
    is_write = Attr(BOOLEAN, key="isWrite")
    locality_hint = Attr(Integer(I32, "a number from 0 to 3", lambda hint: 0 <= hint <= 3), key="localityHint")
    is_data_cache = Attr(BOOLEAN, key="isDataCache")
    format = (
        "$memref",
        _Subscripts(),
        ",",
        Choice("isWrite", "read", "write"),
        ", locality < $locality_hint > ,",
        Choice("isDataCache", "instr", "data"),
        "attr-dict : type($memref)",
    )
    effects = Effect.WRITE  # so that it is not dropped as an unused read

    def verify_strictly(self, symbols: SymbolTables) -> None:
        """Upstream lets a prefetch have any dimension as a symbol."""
