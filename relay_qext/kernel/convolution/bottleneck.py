"""An expanding 1x1 convolution, a depthwise one and a projecting 1x1 one, run together in strips of rows.

The two wide tensors between them then exist only as strips on the stack, and stay in the cache. The rows that two
strips share are expanded twice, which keeps the strips independent.
"""

from collections.abc import Sequence

from relay_qext.codegen import Builder, Index, Kernel, Pointer, size_of
from relay_qext.graph import Node, TensorType
from relay_qext.kernel.convolution.depthwise import SlidingDepthwise
from relay_qext.kernel.convolution.tiled import TiledConvolution
from relay_qext.kernel.finishing import Residual
from relay_qext.kernel.loops import count_tiles, tile_start, tiles

_MOST_REPEATED = 0.15  # of the expanded rows


class Bottleneck(Kernel):
    """Its operands are those of the three kernels, without the data of the last two."""

    tuned = True

    def __init__(self, nodes: Sequence[Node], rows: int, expand: TiledConvolution, project: TiledConvolution) -> None:
        """`expand` and `project` compute one strip, of `rows` rows of the result."""
        depthwise = nodes[1].operation
        assert isinstance(depthwise, SlidingDepthwise)
        self.rows, self.expand, self.depthwise, self.project = rows, expand, depthwise, project
        self.operand_counts, self.result = [len(node.operands) for node in nodes], nodes[2].results[0].type
        kernels = [node.operation for node in nodes if isinstance(node.operation, Kernel)]
        self.name = "strips of " + ", ".join(kernel.name for kernel in kernels)
        self.multiply_adds = sum(kernel.multiply_adds for kernel in kernels)

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> "Bottleneck | None":
        expand, depthwise, project = (node.operation for node in nodes)
        assert isinstance(depthwise, SlidingDepthwise) and isinstance(project, TiledConvolution)
        if not isinstance(expand, TiledConvolution) or not (expand.can_write_in_place and depthwise.can_write_in_place):
            return None
        window, (batch, height, width, channels) = depthwise.window, depthwise.window.data_shape
        row_bytes, out_height = width * channels * size_of(expand.dtype), window.positions[0]
        cache_bytes = depthwise.filters.machine.second_level_cache_bytes
        if height * row_bytes < 2 * cache_bytes or project.pitch != project.shape[3]:
            return None

        def expanded_rows(rows: int) -> int:
            return count_tiles(out_height, rows) * window.span(0, rows)

        fitting = [
            rows
            for rows in range(depthwise.rows, out_height, depthwise.rows)
            if window.span(0, rows) <= min(height, cache_bytes // row_bytes)
        ]
        # An even number of strips is shared fairly between two threads.
        rows = min(
            fitting, key=lambda rows: expanded_rows(rows) * (1 + count_tiles(out_height, rows) % 2 / 20), default=0
        )
        if not rows or expanded_rows(rows) > (1 + _MOST_REPEATED) * height:
            return None
        first, last = expand.share(window.span(0, rows), batch * height), project.share(rows, batch * out_height)
        return cls(nodes, rows, first, last) if first and last else None

    def infer(self, *operands: TensorType) -> TensorType:
        return self.result

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        window, remaining = self.depthwise.window, iter(operands[1:])
        expanding, filtering, projecting = ([next(remaining) for _ in range(n - 1)] for n in self.operand_counts)
        (batch, height, width, channels), (out_height, out_width) = window.data_shape, window.positions
        span, strips = window.span(0, self.rows), count_tiles(out_height, self.rows)
        with builder.loop(batch * strips, parallel=True) as strip:
            image, number = divmod(strip, strips)
            y = tile_start(builder, number, out_height, self.rows)
            top = builder.value(y * window.strides[0] - window.padding[0]).clamp(0, height - span)
            first_row = builder.index(top, height - span + 1)
            expanded = builder.stack(self.expand.dtype, span * width * channels)
            filtered = builder.stack(self.depthwise.dtype, self.rows * out_width * channels)
            data = operands[0] + (image * height + first_row) * (self.expand.data_size // span)
            self.expand.emit(builder, [data, *expanding], [expanded])
            with tiles(builder, self.rows, self.depthwise.rows) as (_, row):
                image_start = expanded + first_row * (-width * channels)
                target = row * (out_width * channels)
                self.depthwise.emit_band(builder, [image_start, *filtering], filtered, y + row, target)
            offset = (image * out_height + y) * (self.result.size // (batch * out_height))
            self.project.emit(builder, [filtered, *self._moved(projecting, offset)], [results[0] + offset])

    def _moved(self, operands: list[Pointer], offset: Index) -> list[Pointer]:
        """The projection's operands, with each residual at the strip's place."""
        moves = [isinstance(step, Residual) for step in self.project.steps if step.has_operand]
        moves = [False] * (len(operands) - len(moves)) + moves
        return [operand + offset * move for operand, move in zip(operands, moves, strict=True)]
