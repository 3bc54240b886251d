"""Values, pointers, control flow and inline PTX: what every other device function is written with."""
