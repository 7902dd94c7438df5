"""Records, locks, leases, events and the transaction. It uses no other package of mountd."""
