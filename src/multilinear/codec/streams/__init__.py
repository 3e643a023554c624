"""The codec of large archives: independent streams, coded by compiled loops."""
