"""Recording the tensor operations of a plain function once, and replaying them without Python."""
