"""How threads work together: barriers, shuffles, reductions, roles and clusters."""
