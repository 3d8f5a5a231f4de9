"""C identifiers for users' names, which may be any text."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import count

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield compl
    concept const const_cast consteval constexpr constinit continue decltype default delete do double dynamic_cast else
    enum explicit export extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict return short signed
    sizeof static static_assert static_cast struct switch template this thread_local throw true try typedef typeid
    typename typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq
"""
_MACROS = "BUFSIZ EOF FILE I INFINITY NAN NULL complex errno imaginary linux noreturn stderr stdin stdout unix"
# Functions of C and POSIX that a program is likely to have declared or to call. The runtime adds libm's.
_LIBRARY = """
    abs accept access alarm alloca assert atexit atof atoi atol atoll basename bcopy bind brk bsearch bzero chdir chmod
    cimag clearerr clock clone close connect creal ctime difftime div drem dup execl execv fclose feof ferror fflush ffs
    fgetc fgets finite fopen fork fpclassify fprintf fputc fputs fread freopen fscanf fseek fstat ftell fwrite gamma
    getc getchar getenv getline getopt getpid gets gmtime index ioctl isalnum isalpha isdigit isfinite isgreater isinf
    isless islower isnan isnormal isspace isupper kill labs ldiv link listen llabs lldiv localtime longjmp lseek main
    mkdir mktime mmap munmap nice offsetof open pause perror pipe poll putc qsort raise rand random read recv remove
    rename rewind rindex rmdir sbrk scalb scanf select send setbuf setenv setjmp setvbuf shutdown signal signbit
    significand sleep snprintf socket splice sprintf srand srandom sscanf stat std strcat strchr strcmp strcpy strdup
    strerror strncat strncmp strncpy strnlen strrchr strstr strtod strtof strtok strtol strtoul swab sync system tee
    time times timespec_get tmpfile tolower toupper truncate ungetc unlink usleep vfprintf vprintf vsnprintf wait
    write
"""
_NEVER = frozenset((_KEYWORDS + _MACROS).split())
LIBRARY_NAMES = frozenset(_LIBRARY.split())
_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
# The typedefs and limits of the standard headers, and the header's own names.
_RESERVED = re.compile(r"\w*_t|[A-Z0-9_]*_(?:MAX|MIN|C|WIDTH)|(?i:lowerdeck_)\w*")


def is_usable(name: str) -> bool:
    """Whether it can name a parameter in both C and C++."""
    return bool(_IDENTIFIER.fullmatch(name)) and name not in _NEVER and not _RESERVED.fullmatch(name)


def as_identifier(text: str) -> str:
    """Its ASCII letters and digits, with one underscore for each run of other characters between them."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))


def function_names(names: Iterable[str], filename: str, taken: Collection[str]) -> dict[str, str]:
    """A function keeps its name if C can use it. Any other gets the file's stem in front, as in `model_main`."""

    def is_free(name: str) -> bool:
        return is_usable(name) and name not in LIBRARY_NAMES and name not in taken

    stem = as_identifier(re.split(r"[/\\]", filename)[-1].partition(".")[0])[:64]
    stem = stem if stem and is_usable(f"{stem}_f") else f"mlir_{stem}".rstrip("_")
    chosen = {name: name if is_free(name) else "" for name in names}
    used = set(chosen.values())
    candidates: dict[str, Iterator[str]] = {}
    for name in [name for name, symbol in chosen.items() if not symbol]:
        base = f"{stem}_{as_identifier(name) or 'function'}"
        numbered = candidates.setdefault(base, _numbered(base))
        chosen[name] = next(each for each in numbered if each not in used and is_free(each))
        used.add(chosen[name])
    return chosen


def _numbered(base: str) -> Iterator[str]:
    yield base
    yield from (f"{base}_{number}" for number in count(2))
