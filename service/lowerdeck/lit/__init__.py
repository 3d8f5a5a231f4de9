"""`lowerdeck test`: runs the tests that were written for LLVM's lit, with no LLVM tool and no shell.

`script` and `shell` read a test. `runner` carries out its commands, which `mlir_tools` and `text_tools` stand in for;
`expectations` is --verify-diagnostics, and `filecheck` is FileCheck. `suite` runs many tests on a `backend`, each with
the options that `config` finds for it, and `reports` formats their outcomes.
"""
