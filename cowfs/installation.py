"""Which code is installed."""

from pathlib import Path

from blake3 import blake3


def code_digest() -> str:
    """BLAKE3 over the names and bytes of every module of the three packages."""
    top, hasher = Path(__file__).parents[1], blake3()
    for package in ("cowfs", "mountd", "qualification"):
        for module in sorted((top / package).rglob("*.py")):
            source = module.read_bytes()
            hasher.update(f"{module.relative_to(top)}\0{len(source)}\0".encode() + source)
    return hasher.hexdigest()
