"""Methods that learn a subspace from a collection. A file holds a method's model and its fit."""
