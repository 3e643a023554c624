"""The Tucker codec: one block of data to bytes and back."""
