"""How options are declared, and the groups of them that commands share. Nothing here imports NumPy or torch."""
