"""Some options of TVM's builds leave no way to link a region's code. Those builds take the canonical forms."""

from relay_qext.errors import UnsupportedError


def check_is_unpartitioned(region_symbols: set[str], option: str) -> None:
    if region_symbols:
        raise UnsupportedError(
            f"{option} cannot call the code of a region: build the module without Partition, or use -f standalone"
        )
