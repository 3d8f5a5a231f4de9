"""emit: ["remarks"]."""

from support import lower, respond

BUFFERIZE = "one-shot-bufferize{bufferize-function-boundaries}"
READ_AFTER_WRITE = """\
func.func @main(%x: f32, %i: index) -> (f32, tensor<4xf32>) {
  %old = tensor.splat %x : tensor<4xf32>
  %one = arith.constant 1.0 : f32
  %new = tensor.insert %one into %old[%i] : tensor<4xf32>
  %read = tensor.extract %old[%i] : tensor<4xf32>
  return %read, %new : f32, tensor<4xf32>
}"""


def test_a_copy_names_the_write_and_the_later_read():
    response = lower(READ_AFTER_WRITE, emit=["remarks"], filename="model.mlir", execute={"args": [5, 2]})
    (remark,) = response.remarks
    assert (remark.kind, remark.line, remark.column) == ("copied", 4, 10)
    assert [note.line for note in remark.notes] == [5]
    assert remark.rendered.startswith(f"model.mlir:4:10: remark: {remark.message}")
    assert "model.mlir:5:11: note:" in remark.rendered
    assert response.diagnostics == []
    assert response.execution.results == [5, [5, 5, 1, 5]]


def test_remarks_are_null_unless_asked_for_and_empty_with_nothing_to_say():
    assert lower(READ_AFTER_WRITE).remarks is None
    assert lower(READ_AFTER_WRITE.replace("extract %old", "extract %new"), BUFFERIZE, emit=["remarks"]).remarks == []


def test_remarks_alone_need_no_llvm():
    assert len(lower(READ_AFTER_WRITE, BUFFERIZE, emit=["remarks"]).remarks) == 1


def test_a_pipeline_that_stops_short_still_gives_its_remarks():
    response = respond(READ_AFTER_WRITE, pipeline=BUFFERIZE, emit=["remarks", "llvm_ir"])
    assert (response.status, len(response.remarks)) == ("compile_error", 1)


def test_remarks_past_the_limit_are_counted(monkeypatch):
    monkeypatch.setattr("lowerdeck.reporting._MAX_REMARKS", 2)
    ir = "\n".join(READ_AFTER_WRITE.replace("@main", f"@f{number}") for number in range(5))
    remarks = lower(ir, BUFFERIZE, emit=["remarks"]).remarks
    assert [(each.kind, each.line) for each in remarks] == [("copied", 4), ("copied", 11), ("omitted", None)]
    assert remarks[-1].message.startswith("3 more")
