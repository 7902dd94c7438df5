"""The cowfs daemon: one for each state directory. Its packages use each other in one order only."""
