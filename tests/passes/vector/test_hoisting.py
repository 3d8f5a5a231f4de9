"""Transfers leave a loop only where nothing can tell."""

from passes.linalg.rewrites import Case, scheduled

START = """%zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %three = arith.constant 3 : index
  %four = arith.constant 4 : index
  %pad = arith.constant 1.0 : f32
  %size = memref.dim %b, %zero : $b
"""
ADD = "%new = arith.addf %old, %term : vector<4xf32>"
STEPS = ["%new = hoist_redundant_vector_transfers %f"]


def accumulation(*, size="8", upper="%three", source="%b[%i]", update=ADD):
    body = f"""{START}
      affine.for %outer = 0 to 2 {{
        scf.for %i = %zero to {upper} step %one {{
          %at = arith.constant 0 : index
          %old = vector.transfer_read %a[%at], %pad : $a, vector<4xf32>
          %term = vector.transfer_read {source}, %pad : ${source[1]}, vector<4xf32>
          {update}
          vector.transfer_write %new, %a[%zero] : vector<4xf32>, $a
        }}
      }}"""
    return Case(body, f"m{size}xf32", "m6?xf32", steps=STEPS)


def test_hoisting():
    reverse = "%new = vector.shuffle %old, %term [3, 0, 1, 4] : vector<4xf32>, vector<4xf32>"
    masked = """%mask = vector.create_mask %size : vector<4xi1>
      %new = vector.mask %mask { vector.outerproduct %term, %pad, %old : vector<4xf32>, f32 }
        : vector<4xi1> -> vector<4xf32>"""
    on_tensor = f"""{START}
      %r = scf.for %i = %zero to %three step %one iter_args(%t = %a) -> $a {{
        %old = vector.transfer_read %t[%one], %pad : $a, vector<4xf32>
        %term = vector.transfer_read %b[%i], %pad : $b, vector<4xf32>
        {ADD}
        %next = vector.transfer_write %new, %t[%one] : vector<4xf32>, $a
        scf.yield %next : $a
      }}"""
    hoisted = [
        accumulation(),
        accumulation(size="3?"),
        accumulation(source="%a[%four]"),
        accumulation(update=reverse),
        accumulation(size="3?", update=masked),
        Case(on_tensor, "6xf32", "m6?xf32", result="$a", steps=STEPS),
    ]
    kept = {
        "may have no iterations": accumulation(upper="%size"),
        "may touch the same elements": accumulation(source="%a[%i]"),
        "padding would be read again": accumulation(size="3?", update=reverse),
    }
    texts, response = scheduled([*hoisted, *kept.values()])
    for text in texts[: len(hoisted)]:
        before, *_, after = text.replace("affine.yield", "scf.yield").replace("affine.for", "scf.for").split("scf.")
        assert "transfer_read %arg0" in before and "transfer_write" in after, text
    assert not any("iter_args" in text for text in texts[len(hoisted) :])
    for reason, remark in zip(kept, response.remarks, strict=True):
        assert reason in remark.message
