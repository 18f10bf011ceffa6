"""The unit of the limits on sizes, and how a limit is shown."""

MIB = 1024 * 1024


def show_mib(limit: int) -> str:
    return f"{limit // MIB:,} MiB"
