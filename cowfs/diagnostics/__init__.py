"""`doctor`, the receipt of `qualify`, and which code is installed. It may use `hosts` and the API."""
