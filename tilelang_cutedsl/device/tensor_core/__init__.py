"""Matrix instructions, from `wmma` to `tcgen05`."""
