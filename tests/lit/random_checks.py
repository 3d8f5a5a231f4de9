"""Random cases for FileCheck: each is its CHECK lines, an input and flags."""

ATOMS = [*"aaabbc.. ", "[ab]", "[^a]", "[a-c]", "[]a]", "[^-b]", "[[:alpha:]]", "[[:space:]]", r"\.", r"[\a]", "()"]
ANCHORS = ["^", "$", "[[:<:]]", "[[:>:]]"]
REPETITIONS = ["", "", "", "", "*", "*", "+", "?", "{2}", "{0,2}", "{1,3}", "{2,}"]


def regex(rng, depth=2):
    def piece():
        if rng.random() < 0.05:
            return rng.choice(ANCHORS)
        atom = f"({regex(rng, depth - 1)})" if depth and rng.random() < 0.25 else rng.choice(ATOMS)
        return atom + rng.choice(REPETITIONS)

    return "|".join("".join(piece() for _ in range(rng.randint(1, 3))) for _ in range(rng.choice([1, 1, 1, 2, 3])))


def captures(rng):
    """The last line fails, so that both tools show what was captured, and where the match ended."""
    blocks = [f"[[X:{regex(rng)}]]", f"{{{{({regex(rng, 1)})}}}}" * (rng.random() < 0.3), f"[[Y:{regex(rng, 1)}]]"]
    checks = f"CHECK: {''.join(blocks)}\nCHECK: [[REST:.*]]\nCHECK: never [[X]] [[Y]] [[REST]]"
    text = "-" * rng.choice([0, 0, 250]) + "".join(rng.choices("aaaabbbc A", k=rng.randint(3, 20)))
    return checks, text, rng.choice(["", "", "", "--ignore-case"])


def repeats(rng):
    simple = ["a*b", ".+", "[ab]+", "a|ab", "[abc]{1,2}", "."]
    blocks = [
        f"[[X:{rng.choice(simple)}]]",
        rng.choice(["", " ", "{{.*}}", "c"]),
        "[[X]]",
        rng.choice(["", "b", "{{$}}"]),
    ]
    checks = f"CHECK{rng.choice(['', '-NOT'])}: {''.join(blocks)}\n" + rng.choice(["", "CHECK: b", "CHECK: [[X]]"])
    return checks, "".join(rng.choices("aaabbc \n", k=rng.randint(3, 14))), ""


def syntax(rng):
    """Mostly what is not valid."""
    tokens = [*"ab-^$.*+?|()[]{}\\,:=", "{1", "2}", "[:alpha:]", "[.a.]", "[=a=]", "[a", "b]", "{0}", "é", "{{", "[["]
    soup = "".join(rng.choices(tokens, k=rng.randint(1, 5)))
    pattern = rng.choice(["{{%s}}", "{{%s}}", "{{[%s]}}", "[[X:%s]]", "%s"]) % soup
    return f"CHECK{rng.choice(['', '-NOT'])}: {pattern}", "".join(rng.choices("ab-]\\{é\n", k=rng.randint(1, 6))), ""


def numbers(rng):
    def operand(depth):
        if depth and rng.random() < 0.3:
            return f"{rng.choice(['add', 'sub', 'mul', 'div', 'min', 'max'])}({sum_of(depth - 1)}, {sum_of(depth - 1)})"
        return rng.choice(["N", "N", "N", "N", "$G", "$G", "M", "1", "2", "-3", "0x10", "010", "@LINE", "(N - 1)", "*"])

    def sum_of(depth):
        return rng.choice(["+", " - "]).join(operand(depth) for _ in range(rng.choice([1, 1, 2])))

    def block():
        format = rng.choice(["", "", "", "", "%d,", "%d,", "%x,", "%X, ", "%#x,", "%.2u,", "%.2,", "%#u,"])
        defined = rng.choice(["", "", "", "M:", "N:", " M : "])
        return f"[[#{format}{defined}{rng.choice(['', sum_of(1), sum_of(1), '==' + sum_of(0)])}]]"

    lines = [f"CHECK: [[#{rng.choice(['', '', '%d,', '%x,'])}N:]]"]
    for _ in range(rng.randint(1, 2)):
        lines.append(rng.choice([f"CHECK: {block()}", f"CHECK-NOT: {block()}", "CHECK-LABEL: 1", "CHECK: [[@LINE-1]]"]))
    text = " ".join(rng.choice(["%d", "%d", "%x", "%02d", "%#x", "%X"]) % rng.randint(-4, 20) for _ in range(25))
    return "\n".join(lines), text, f"-D#$G=2 {rng.choice(['', '', '--enable-var-scope', '-DM=1', '-D#M=3'])}"


def directives(rng):
    kinds = ["", "", "-NEXT", "-SAME", "-NOT", "-DAG", "-DAG", "-LABEL", "-COUNT-2", "-EMPTY"]
    odd = [
        "{LITERAL}",
        "-NOT{ LITERAL,LITERAL }",
        "{LITERAL,}",
        "_NEXT",
        "-COUNT-0",
        "-COUNT-01",
        "-NOT-LABEL",
        "-DAG-NOT",
    ]
    words = [*"aabbc", "a b", "{{[ab]}}", "{{^}}a", "b{{$}}", "[[X:[abc]]]", "[[X]]", "{{.*}}c", "{{a*}}", "A"]
    flags = ["--match-full-lines", "--implicit-check-not=d", "--enable-var-scope", "--strict-whitespace"]
    flags += ["--ignore-case", "--allow-deprecated-dag-overlap", "-DX=a"]
    chosen = ["", *rng.choices(kinds * 6 + odd, k=rng.randint(1, 4))][rng.random() < 0.4 :]
    checks = "".join(
        f"CHECK{kind}:{rng.choice(['', ' '])}{rng.choice(words) * (kind != '-EMPTY')}\n" for kind in chosen
    )
    lines = [" ".join(rng.choices("aaaabbbbccd", k=rng.choice([0, 1, 1, 2, 4]))) for _ in range(rng.randint(3, 8))]
    text = rng.choice(["\n", "\n", "\n", "\r\n", "\r"]).join(lines) + rng.choice(["", "\n"])
    return checks, text, " ".join(rng.sample(flags, rng.choice([0, 1, 1, 2])))


GENERATORS = {generator.__name__: generator for generator in (captures, repeats, syntax, numbers, directives)}
