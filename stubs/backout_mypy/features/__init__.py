"""The hooks, one module for each part of the library."""
