"""From a source to model-ready rows: read, recognise, clean, split, encode, partition."""
