"""Each case adds one vector op with random shapes to a program, and works out with NumPy what it must give."""

import functools

import numpy as np

from differential.vector_program import FLOATS, Program, Value, width, wrap

CASES = []


def case(function):
    CASES.append(function)
    return function


def affine_map(rank, dims):
    inputs, results = (", ".join("0" if d is None else f"d{d}" for d in side) for side in (range(rank), dims))
    return f"affine_map<({inputs}) -> ({results})>"


def operand(p, shape, element, most=3):
    return p.vector(shape, element, most=most) if shape else p.scalar(element)


# Ops that rearrange. They are chained, so that the folds meet each other's results.


def broadcast(p, v):
    shape = p.shape(0, 1) + tuple(p.random.randint(1, 3) if size == 1 else size for size in v.array.shape)
    return p.emit(f"vector.broadcast {v} : {v.type} to {{}}", np.broadcast_to(v.array, shape), v.element)


def transpose(p, v):
    order = p.random.sample(range(v.array.ndim), v.array.ndim)
    return p.emit(f"vector.transpose {v}, {order} : {v.type} to {{}}", v.array.transpose(order), v.element)


def shape_cast(p, v):
    shape, rest = [], v.array.size
    for _ in range(p.random.randint(0, 2)):
        shape.append(p.random.choice([size for size in range(1, rest + 1) if rest % size == 0]))
        rest //= shape[-1]
    return p.emit(f"vector.shape_cast {v} : {v.type} to {{}}", v.array.reshape(*shape, rest), v.element)


def _position(p, v):
    """Upstream takes a dynamic position only for a lane."""
    at = tuple(p.random.randrange(size) for size in v.array.shape[: p.random.randint(1, v.array.ndim)])
    may_vary = [not p.portable or dim == v.array.ndim - 1 for dim in range(len(at))]
    return at, ", ".join(p.indices([i]) if may and p.chance() else str(i) for i, may in zip(at, may_vary, strict=True))


def extract(p, v):
    at, text = _position(p, v)
    part = p.emit(f"vector.extract {v}[{text}] : {{}} from {v.type}", v.array[at], v.element, len(at) < v.array.ndim)
    return part if part.is_vector else broadcast(p, part)


def insert(p, v):
    at, text = _position(p, v)
    part, array = operand(p, v.array.shape[len(at) :], v.element), v.array.copy()
    array[at] = part.array
    return p.emit(f"vector.insert {part}, {v}[{text}] : {part.type} into {{}}", array, v.element)


def _block(p, shape):
    sizes = [p.random.randint(1, size) for size in shape]
    offsets = [p.random.randint(0, whole - size) for whole, size in zip(shape, sizes, strict=True)]
    return offsets, sizes


def _slices(offsets, sizes):
    return tuple(slice(offset, offset + size) for offset, size in zip(offsets, sizes, strict=True))


def extract_slice(p, v):
    offsets, sizes = _block(p, v.array.shape[: p.random.randint(1, v.array.ndim)])
    attrs = f"{{offsets = {offsets}, sizes = {sizes}, strides = {[1] * len(sizes)}}}"
    text = f"vector.extract_strided_slice {v} {attrs} : {v.type} to {{}}"
    return p.emit(text, v.array[_slices(offsets, sizes)], v.element)


def insert_slice(p, v):
    (offsets, sizes), dropped = _block(p, v.array.shape), p.random.randrange(v.array.ndim)
    part, array = p.vector(sizes[dropped:], v.element), v.array.copy()
    array[_slices(offsets, [1] * dropped + sizes[dropped:])] = part.array
    attrs = f"{{offsets = {offsets}, strides = {[1] * part.array.ndim}}}"
    return p.emit(f"vector.insert_strided_slice {part}, {v} {attrs} : {part.type} into {{}}", array, v.element)


def shuffle(p, v):
    other = p.vector(p.shape(1, 1) + v.array.shape[1:], v.element)
    both = np.concatenate([v.array, other.array])
    mask = p.random.choices(range(len(both)), k=p.random.randint(1, 6))
    return p.emit(f"vector.shuffle {v}, {other} {mask} : {v.type}, {other.type}", both[mask], v.element)


def interleave(p, v):
    other = p.vector(v.array.shape, v.element)
    array = np.stack([v.array, other.array], -1).reshape(*v.array.shape[:-1], -1)
    return p.emit(f"vector.interleave {v}, {other} : {v.type} -> {{}}", array, v.element)


def deinterleave(p, v):
    v, half = interleave(p, transpose(p, v)), p.random.randrange(2)
    result = Value(f"%d{len(p.lines)}#{half}", v.array[..., half::2], v.element)
    p.lines.append(f"%d{len(p.lines)}:2 = vector.deinterleave {v} : {v.type} -> {result.type}")
    return result


def elements(p, v):
    name, order = f"%e{len(p.lines)}", p.random.sample(range(v.array.size), v.array.size)
    p.lines.append(f"{name}:{v.array.size} = vector.to_elements {v} : {v.type}")
    text = f"vector.from_elements {', '.join(f'{name}#{index}' for index in order)} : {{}}"
    return p.emit(text, v.array.ravel()[order].reshape(v.array.shape), v.element)


@case
@case
@case
def rearrangements(p: Program):
    ops = [broadcast, transpose, shape_cast, extract, insert, extract_slice, insert_slice, shuffle]
    v = p.vector(p.shape(), p.element(), most=100)
    for op in p.random.choices([*ops, interleave, deinterleave, elements], k=3):
        v = op(p, v) if v.array.ndim and v.array.size <= 64 else v
    p.show(v)


@case
def bitcast(p: Program):
    source, target = p.random.sample(["i8", "i16", "i32", "i64"], 2)
    v = p.vector((*p.shape(0, 2), 8), source, most=2**62)
    array = v.array.astype(f"<i{width(source) // 8}").view(f"<i{width(target) // 8}")
    p.show(p.emit(f"vector.bitcast {v} : {v.type} to {{}}", array, target))


# Ops that combine.


def _kind(p, element):
    if element in FLOATS:
        return p.random.choice(["add", "add", "minnumf", "maxnumf", "minimumf", "maximumf"])
    return p.random.choice(["add", "add", "mul", "minsi", "maxsi", "minui", "maxui", "and", "or", "xor"])


def _combine(kind, element, a, b):
    a, b = wrap(a, element), wrap(b, element)
    if kind[:3] not in ("min", "max"):
        functions = {"add": np.add, "mul": np.multiply, "and": np.bitwise_and, "or": np.bitwise_or}
        return wrap(functions.get(kind, np.bitwise_xor)(a, b), element)
    keys = [x.astype(np.uint64) if kind.endswith("ui") else -x if element == "i1" else x for x in (a, b)]
    return np.where((keys[0] < keys[1]) == kind.startswith("min"), a, b)


def _accumulate(p, text, kind, acc, terms, dims):
    """Combines each of `terms` into the place in `acc` that its `dims` name, under a mask or not."""
    mask = p.mask(terms.shape) if p.chance(0.4) else None
    array = np.array(acc.array)
    for point in np.ndindex(terms.shape):
        if mask is None or mask.array[point]:
            at = tuple(point[dim] for dim in dims)
            array[at] = _combine(kind, acc.element, array[at], terms[point])
    if mask is not None:
        text = f"vector.mask {mask} {{ {text} }} : {mask.type} -> {{}}"
    p.show(p.emit(text, array, acc.element, acc.is_vector))


@case
def reduction(p: Program):
    element = p.element()
    v, acc, kind = p.vector(p.shape(1, 1), element), p.scalar(element), _kind(p, element)
    text = f"vector.reduction <{kind}>, {v}, {acc} : {v.type} into {{}}"
    _accumulate(p, text, kind, acc, v.array, ())


@case
def multi_reduction(p: Program):
    element, shape = p.element(), p.shape()
    reduced = sorted(p.random.sample(range(len(shape)), p.random.randint(1, len(shape))))
    kept, kind = [dim for dim in range(len(shape)) if dim not in reduced], _kind(p, element)
    v, acc = p.vector(shape, element), operand(p, [shape[dim] for dim in kept], element)
    text = f"vector.multi_reduction <{kind}>, {v}, {acc} {reduced} : {v.type} to {{}}"
    _accumulate(p, text, kind, acc, v.array, kept)


@case
def outer_product(p: Program):
    element = p.element()
    lhs, rhs, kind = p.vector(p.shape(1, 1), element), operand(p, p.shape(0, 1), element), _kind(p, element)
    terms = np.multiply.outer(lhs.array, rhs.array)
    acc = p.vector(terms.shape, element)
    text = f"vector.outerproduct {lhs}, {rhs}, {acc} {{kind = #vector.kind<{kind}>}} : {lhs.type}, {rhs.type}"
    _accumulate(p, text, kind, acc, terms, range(terms.ndim))


@case
@case
def contract(p: Program):
    element = wide = p.element()
    if not p.portable and p.chance(0.3):
        element, wide = p.random.choice([("i8", "i32"), ("f16", "f32"), ("bf16", "f32"), ("i4", "i16")])
    roles = ["reduced", *p.random.choices(["reduced", "batch", "lhs", "rhs", "lhs", "rhs"], k=p.random.randint(0, 3))]
    p.random.shuffle(roles)
    sizes = [p.random.randint(1, 8 if len(roles) < 3 else 4) for _ in roles]
    maps = [[dim for dim, role in enumerate(roles) if role != absent] for absent in ("rhs", "lhs", "reduced")]
    for dims in maps:
        p.random.shuffle(dims)
    lhs, rhs = (p.vector([sizes[dim] for dim in dims], element, most=1 + (wide != "bf16")) for dims in maps[:2])
    acc, kind = operand(p, [sizes[dim] for dim in maps[2]], wide), "add" if p.portable else _kind(p, wide)
    terms = np.einsum(lhs.array, maps[0], rhs.array, maps[1], list(range(len(roles))))
    iterators = ", ".join('"reduction"' if role == "reduced" else '"parallel"' for role in roles)
    spelled = ", ".join(affine_map(len(roles), dims) for dims in maps)
    trait = f"{{indexing_maps = [{spelled}], iterator_types = [{iterators}], kind = #vector.kind<{kind}>}}"
    text = f"vector.contract {trait} {lhs}, {rhs}, {acc} : {lhs.type}, {rhs.type} into {{}}"
    _accumulate(p, text, kind, acc, terms, maps[2])


@case
def scan(p: Program):
    element, shape, inclusive = p.element(), p.shape(), p.chance()
    dim, kind = p.random.randrange(len(shape)), _kind(p, element)
    v, initial = p.vector(shape, element), p.vector(shape[:dim] + shape[dim + 1 :], element)
    if p.portable:  # upstream has no pass that lowers it
        return
    terms = list(np.moveaxis(v.array, dim, 0))
    terms = terms if inclusive else [initial.array, *terms[:-1]]
    running = [functools.reduce(functools.partial(_combine, kind, element), terms[: i + 1]) for i in range(len(terms))]
    attrs = f"{{inclusive = {str(inclusive).lower()}, reduction_dim = {dim}}}"
    p.lines.append(f"%s:2 = vector.scan <{kind}>, {v}, {initial} {attrs} : {v.type}, {initial.type}")
    p.show(Value("%s#0", np.stack(running, dim), element))
    p.show(Value("%s#1", np.asarray(running[-1]), element))


# Ops that reach memory. Each comes down to a map from the vector's places to the memref's, or to nothing.


def _read(buffer, places, others):
    array = np.array(others)
    for lane, place in places.items():
        array[lane] = buffer.array[place]
    return array


def _write(p, text, buffer, places, value):
    for lane, place in places.items():
        buffer.array[place] = value.array[lane]
    p.lines.append(text)
    p.show_buffer(buffer)


def _places(start, dims, shape):
    def place(lane):
        steps = dict(zip(dims, lane, strict=True))
        return tuple(index + steps.get(dim, 0) for dim, index in enumerate(start))

    return {lane: place(lane) for lane in np.ndindex(*shape)}


@case
@case
@case
def transfer(p: Program):
    element, sizes, is_read = p.element(in_memory=True), p.shape(), p.chance(0.6)
    buffer = p.buffer(sizes, element, any_last_stride=True)
    dims = p.random.sample(range(len(sizes)), p.random.randint(1, len(sizes)))
    if p.chance(0.4):
        dims.sort()
    if is_read and p.chance(0.3):
        dims.insert(p.random.randint(0, len(dims)), None)
    shape = [p.random.randint(1, 5) for _ in dims]
    start = [p.random.randrange(size) for size in sizes]
    in_bounds = []
    for dim, steps in zip(dims, shape, strict=True):
        if dim is not None and p.chance(0.3):
            start[dim] = p.random.randint(0 if p.portable else -2, sizes[dim] + 1)
        in_bounds.append(dim is None or (0 <= start[dim] <= sizes[dim] - steps and p.chance(0.7)))
    order = [dims.index(dim) for dim in sorted(set(dims) - {None})]
    may_mask = not p.portable or order == sorted(order)  # upstream can get the mask of a permuted read wrong
    own, outer = (p.mask([shape[axis] for axis in order]) if may_mask and p.chance(0.35) else None for _ in range(2))
    own = None if outer and p.portable else own
    places = {
        lane: place
        for lane, place in _places(start, dims, shape).items()
        if all(0 <= index < size for index, size in zip(place, sizes, strict=True))
        and all(mask.array[tuple(lane[axis] for axis in order)] for mask in (own, outer) if mask)
    }
    attrs = f"{{in_bounds = {str(in_bounds).lower()}, permutation_map = {affine_map(len(sizes), dims)}}}"
    access, rest = f"{buffer}[{p.indices(start)}]", f"{f', {own}' if own else ''} {attrs}"
    if is_read:
        padding = p.scalar(element)
        text = f"vector.transfer_read {access}, {padding}{rest} : {buffer.type}, {{}}"
        array = _read(buffer, places, np.full(shape, padding.array))
        if outer:
            others = p.vector(shape, element) if p.chance() and not p.portable else None
            text = f"vector.mask {outer}{f', {others}' if others else ''} {{ {text} }} : {outer.type} -> {{}}"
            for lane in np.ndindex(*shape):
                if others and not outer.array[tuple(lane[axis] for axis in order)]:
                    array[lane] = others.array[lane]
        p.show(p.emit(text, array, element))
    else:
        v = p.vector(shape, element, most=100)
        text = f"vector.transfer_write {v}, {access}{rest} : {v.type}, {buffer.type}"
        _write(p, f"vector.mask {outer} {{ {text} }} : {outer.type}" if outer else text, buffer, places, v)


@case
@case
def access(p: Program):
    form = p.random.choice(["plain", "masked", "packed", "indexed"])
    element, sizes = p.element(in_memory=True), p.shape()
    buffer = p.buffer(sizes, element, any_last_stride=form != "plain" and not p.portable)
    start, shape = _block(p, sizes)
    shape = shape[-1 if p.portable else p.random.randrange(len(sizes)) :]
    places = _places(start, range(len(sizes) - len(shape), len(sizes)), shape)
    v, mask, at = p.vector(shape, element, most=100), p.mask(shape), f"{buffer}[{p.indices(start)}]"
    types = f"{buffer.type}, {mask.type}, {v.type}"
    if form == "packed":
        counts = np.cumsum(mask.array, -1) - 1
        places = {lane: (*place[:-1], start[-1] + counts[lane]) for lane, place in places.items()}
    if form == "indexed":
        columns = p.numbers.integers(0, sizes[-1], shape)
        offsets = p.vector(shape, p.random.choice(["i8", "i32", "index"]), columns - start[-1])
        places = {lane: (*start[:-1], columns[lane]) for lane in places}
        at, types = f"{at}[{offsets}]", f"{buffer.type}, {offsets.type}, {mask.type}, {v.type}"
    if form == "plain":
        load, store = f"vector.load {at} : {buffer.type}, {{}}", f"vector.store {v}, {at} : {buffer.type}, {v.type}"
    else:
        places = {lane: place for lane, place in places.items() if mask.array[lane]}
        names = {"masked": "maskedload maskedstore", "packed": "expandload compressstore", "indexed": "gather scatter"}
        load, store = (f"vector.{name} {at}, {mask}, {v} : {types}" for name in names[form].split())
        load += " into {}"
    p.show(p.emit(load, _read(buffer, places, v.array), element))
    _write(p, store, buffer, places, v)


def generate(seed, portable, rounds=2):
    program = Program(seed, portable)
    for build in CASES * rounds:
        build(program)
        program.end_function()
    return program
