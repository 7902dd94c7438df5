"""The three-way merge: trees in, plan out. It may use `tree`, `git` and below."""
