"""The required passes. They give a kernel the meaning that it has as CUDA C, in the form that the emitter prints."""
