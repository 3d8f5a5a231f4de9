"""The C interface of an object file: a wrapper and a prototype for each public function."""
