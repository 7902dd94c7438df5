"""The sockets and the mailbox, dispatch, sandbox rules and upgrades. It may use every other package."""
