"""Moving data: explicit loads and stores, atomics and bulk copies."""
