"""Write data sets, which appear under their names only when they are complete."""
