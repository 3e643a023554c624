"""The exceptions that the package raises on purpose."""


class MultilinearError(ValueError):
    """Bad input. The message names the cause and, where there is one, the remedy."""


class UnreadableImageError(MultilinearError):
    """A file that looks like an image but cannot be decoded faithfully."""


class FileFormatError(MultilinearError):
    """A model file that is damaged, foreign, or from a newer release."""


class CalibrationWarning(UserWarning):
    """A gallery that is too small to calibrate, and so refuses nearly everybody."""
