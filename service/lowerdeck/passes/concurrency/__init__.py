"""The async and omp dialects, in which a program states its own concurrency. See docs/concurrency.md."""
