"""The handlers. Each public function answers the request that it is annotated with, and gets the context."""
