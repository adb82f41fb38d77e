"""Code that Numba or Triton compiles. Everything here works on raw arrays."""
