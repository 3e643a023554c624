"""Find faces in a picture, and bring each to one frame."""
