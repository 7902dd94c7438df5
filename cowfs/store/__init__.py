"""Content-addressed objects and the records that name them."""
