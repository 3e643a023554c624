"""The codec `tucker-waves-1`: a quantised Tucker core, range-coded in waves."""
