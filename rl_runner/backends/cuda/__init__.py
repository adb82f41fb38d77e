"""What makes a GPU fast: CUDA graphs, torch.compile, lower precision and custom kernels."""
