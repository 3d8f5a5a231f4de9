"""The llvm dialect's attributes, and the kinds of field that hold them."""

from __future__ import annotations

from collections.abc import Mapping

from lowerdeck.ir.attributes import IntegerAttr
from lowerdeck.ir.interning import Attribute
from lowerdeck.ir.types import I32
from lowerdeck.syntax.attribute_parser import AttributeParser
from lowerdeck.syntax.kinds import Cases, Enum, Flags, Kind
from lowerdeck.syntax.printer import Printer
from lowerdeck.syntax.registry import ATTRIBUTE_PARSERS, OPAQUE_ATTRIBUTE_DIALECTS

# Debug information, alias scopes and the like: leaving them out changes no result.
OPAQUE_ATTRIBUTE_DIALECTS.add("llvm")


class PlaceholderAttr(Attribute):
    """`#llvm.zero`, `#llvm.undef` or `#llvm.poison`."""

    kind: str

    def spell(self) -> str:
        return f"#llvm.{self.kind}"


def _register_placeholder(kind: str) -> PlaceholderAttr:
    ATTRIBUTE_PARSERS[f"llvm.{kind}"] = lambda parser: PlaceholderAttr(kind)
    return PlaceholderAttr(kind)


ZERO, UNDEF, POISON = map(_register_placeholder, ("zero", "undef", "poison"))


class BitFlags(Kind[frozenset[str]]):
    """Keywords that are stored as the bits of an i32. One keyword may stand for several bits."""

    def __init__(self, bits: Mapping[str, int], separator: str) -> None:
        self.bits, self.separator = bits, separator
        self.description = f"an i32 whose bits stand for {', '.join(bits)}"

    def accepts(self, attr: Attribute) -> bool:
        return isinstance(attr, IntegerAttr) and self.wrap(self.unwrap(attr)) is attr

    def words(self, attr: IntegerAttr) -> list[str]:
        left, found = attr.value, []
        for word, bits in self.bits.items():
            if left & bits == bits:
                found.append(word)
                left &= ~bits
        return found

    def unwrap(self, attr: IntegerAttr) -> frozenset[str]:
        return frozenset(self.words(attr))

    def wrap(self, value: frozenset[str]) -> IntegerAttr:
        number = 0
        for word in value - {"none"}:
            number |= self.bits[word]
        return IntegerAttr(number, I32)

    def is_next(self, parser: AttributeParser) -> bool:
        return parser.token in self.bits

    def parse(self, parser: AttributeParser) -> Attribute:
        words = {parser.one_of(("none", *self.bits))}
        while parser.accept(self.separator.strip()):
            words.add(parser.one_of(self.bits))
        return self.wrap(frozenset(words))

    def print(self, printer: Printer, attr: IntegerAttr) -> str:
        return self.separator.join(self.words(attr))


def _numbered(words: str, start: int = 0) -> dict[str, int]:
    return {word: number for number, word in enumerate(words.split(), start)}


OVERFLOW = BitFlags({"nsw": 1, "nuw": 2}, ", ")
GEP_FLAGS = BitFlags({"inbounds": 3, "nusw": 2, "nuw": 4}, "|")
FASTMATH = Flags("llvm.fastmath", ("nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc"), every="fast")
INTEGER_PREDICATE = Cases(_numbered("eq ne slt sle sgt sge ult ule ugt uge"), quoted=True)
FLOAT_PREDICATE = Cases(_numbered("_false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno _true"), quoted=True)
ORDERING = Cases(_numbered("not_atomic unordered monotonic") | _numbered("acquire release acq_rel seq_cst", 4))
ATOMIC_OPERATION = Cases(
    _numbered("xchg add sub _and nand _or _xor max min umax umin fadd fsub fmax fmin")
    | _numbered("uinc_wrap udec_wrap usub_cond usub_sat fmaximum fminimum", 15)
)
ROUNDING = Cases(_numbered("towardzero tonearest upward downward tonearestaway") | {"dynamic": 7})
EXCEPTION_BEHAVIOR = Cases(("ignore", "maytrap", "strict"))
VISIBILITY = Cases(("default", "hidden", "protected"))
UNNAMED_ADDRESS = Cases(("none", "local_unnamed_addr", "unnamed_addr"))
ASM_DIALECT = Cases(("att", "intel"))
TAIL_CALL = Enum("llvm.tailcallkind", ("none", "tail", "musttail", "notail"))
LINKAGE = Enum(
    "llvm.linkage",
    _numbered("external available_externally linkonce linkonce_odr weak weak_odr")
    | _numbered("appending internal private extern_weak common"),
)
# Each calling convention, with LLVM's spelling of it.
CONVENTIONS = {
    **{name: name for name in ("ccc", "fastcc", "coldcc", "tailcc", "swiftcc", "preserve_mostcc", "preserve_allcc")},
    **{name: name for name in ("x86_64_sysvcc", "win64cc", "x86_stdcallcc", "x86_fastcallcc", "arm_aapcscc")},
    **{f"{name}cc": name for name in ("ptx_kernel", "ptx_device", "spir_func", "spir_kernel", "amdgpu_kernel")},
}
CALLING_CONVENTION = Enum("llvm.cconv", CONVENTIONS)
