"""Files that we write: models, features and images, each whole or not at all."""
