"""Three-way merge: trees in, plan out."""
