"""Seeded affine expressions, and a model of their value that shares no code with the product."""

from lowerdeck.ir.affine import AffineConstant, AffineDim, AffineSymbol, combine

FACTORS = (-8, -4, -3, -2, -1, 2, 3, 4, 6, 8, 12)
DIVISORS = (1, 2, 3, 4, 6, 8)


def random_expr(random, dims, symbols, depth, *, divides_by_symbols=True):
    """Small numbers and repeated parts make terms meet and cancel."""
    made = []

    def leaf(symbolic):
        inputs = [*map(AffineSymbol, range(symbols)), *map(AffineDim, range(0 if symbolic else dims))]
        return random.choice(inputs) if inputs and random.random() < 0.8 else AffineConstant(random.randint(-9, 9))

    def make(depth, symbolic=False):
        if depth == 0:
            return random.choice(made) if made and not symbolic and random.random() < 0.3 else leaf(symbolic)
        lhs, roll = make(depth - 1, symbolic), random.random()
        division, divisor = random.choice(("mod", "floordiv", "ceildiv")), random.choice(DIVISORS)
        if roll < 0.35:
            expr = lhs + make(random.randrange(depth), symbolic) * random.choice((1, -1))
        elif roll < 0.55:
            expr = lhs * random.choice(FACTORS)
        elif roll < 0.6:
            expr = lhs * make(random.randrange(depth), True)
        elif roll < 0.65 and symbols and divides_by_symbols:
            expr = combine(division, lhs, AffineSymbol(random.randrange(symbols)) + random.randrange(3))
        elif roll < 0.75:
            expr = (lhs // divisor) * divisor + random.choice((lhs % divisor, -lhs, lhs))
        else:
            expr = combine(division, lhs, divisor)
        made.append(expr)
        return expr

    return make(depth)


def value_of(expr, dims, symbols, width=64):
    """Arithmetic wraps at `width` bits, or never if that is None. Raises ZeroDivisionError for a divisor below 1."""
    if isinstance(expr, AffineConstant):
        exact = expr.value
    elif isinstance(expr, AffineDim | AffineSymbol):
        exact = (dims if isinstance(expr, AffineDim) else symbols)[expr.position]
    else:
        a, b = (value_of(side, dims, symbols, width) for side in (expr.lhs, expr.rhs))
        if expr.operator in ("+", "*"):
            exact = a + b if expr.operator == "+" else a * b
        elif b < 1:
            raise ZeroDivisionError
        else:
            exact = {"mod": a % b, "floordiv": a // b, "ceildiv": -(-a // b)}[expr.operator]
    return exact if width is None else (exact + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)
