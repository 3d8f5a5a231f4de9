"""MLIR text: lexer, parser, printer, and the formats that op definitions declare."""
