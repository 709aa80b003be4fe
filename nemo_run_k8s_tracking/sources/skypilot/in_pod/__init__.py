"""Programs that are sent to a pod and run by its Python. They import nothing from this package."""
