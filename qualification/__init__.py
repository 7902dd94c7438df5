"""The cases behind `cowfs qualify`. They use only the public commands and the mount."""
