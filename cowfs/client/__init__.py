"""The connection to mountd, the mailbox and argument checks. It uses `protocol`, and no heavy library."""
