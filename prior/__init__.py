"""Learn what the package knows of faces. Run `python -m prior ORL_FOLDER`."""
