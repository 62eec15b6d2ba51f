"""Refuse at once what could only end in swapping or a killed process."""


def require(size: float, what: str, alternative: str) -> None:
    """Raise MemoryError if `size` bytes are more than the machine has free."""
    import psutil

    if size > (available := psutil.virtual_memory().available):
        raise MemoryError(
            f"{what} needs {size / 1e9:.1f} GB, and {available / 1e9:.1f} GB is free: {alternative}"
        )
