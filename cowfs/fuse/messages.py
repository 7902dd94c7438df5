"""The kernel's layout of the few requests that are nearly all of the traffic, and of their replies."""

from struct import Struct

LOOKUP, FORGET, GETATTR, SETATTR, MKNOD, UNLINK, RMDIR, READ, WRITE = 1, 2, 3, 4, 8, 10, 11, 15, 16
GETXATTR, INIT, INTERRUPT, BATCH_FORGET, FALLOCATE, READDIRPLUS = 22, 26, 36, 42, 43, 44
# Which fields of a SETATTR count.
MODE, UID, GID, SIZE, ATIME, MTIME, ATIME_NOW, MTIME_NOW = 1, 2, 4, 8, 16, 32, 128, 256


# Where a request's body starts, and in three of them what follows the fixed fields.
BODY, FORGETS, NEW_NAME, DATA = 40, 48, 56, 80

# A request's opcode, unique number and inode.
header = Struct("=4xIQQ").unpack_from
# The caller's uid and gid, then mode and device.
mknod = Struct("=24xII8xII").unpack_from
# The caller's uid, then fields, size, atime and mtime in seconds and again their fractions, mode, uid, gid.
setattr = Struct("=24xI12xI12xQ8xqq8xII4xI4xII").unpack_from
# Offset and size.
extent = Struct("=48xQI").unpack_from
# Offset, size and mode.
fallocate = Struct("=48xQQI").unpack_from
# How many references to its inode the kernel gives up.
forget = Struct("=40xQ").unpack_from
# In a batch: each inode, and how many references to it the kernel gives up.
forgets = Struct("=QQ").iter_unpack

# Length, minus errno, and the request's number.
reply = Struct("=IiQ").pack
written = Struct("=I4x").pack
