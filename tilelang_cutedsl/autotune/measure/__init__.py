"""Running candidates where they can do no harm: in a process with its own CUDA context and copies of the tensors."""
