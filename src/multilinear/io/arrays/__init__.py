"""Array files, in the formats of `readers.READERS`. Nothing is ever unpickled."""
