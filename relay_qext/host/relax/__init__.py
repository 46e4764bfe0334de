"""TVM 0.27: Relax graphs over `tirx`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # mypy checks each module against its protocol
    from relay_qext.host.protocol import Host
    from relay_qext.host.relax import (
        entry_points,
        expressions,
        foreign_code,
        functions,
        layout,
        qnn,
        regions,
        registration,
        statements,
        stock,
    )

    Host(entry_points, expressions, foreign_code, functions, layout, qnn, regions, registration, statements, stock)
