"""From tensors to buffers, and the passes that then place and free those buffers.

one-shot-bufferize has three phases. `prepare` reduces a function to the few ops that have a form on buffers. `decide`
is the analysis: it chooses which operands are used in place and which are copied. `rewrite` applies that plan.
"""
