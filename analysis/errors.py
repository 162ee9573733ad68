"""Bad input."""


class InputError(ValueError):
    """Results cannot be read or reported. The message names the file and the cause."""
