"""An expanding 1x1 convolution, a depthwise one and a projecting 1x1 one, run together in strips of rows.

The two wide tensors between them then exist only as strips on the stack, and stay in the cache. The rows that two
strips share are expanded twice, which keeps the strips independent.
"""

from collections.abc import Sequence
from itertools import islice

from relay_qext.codegen import Builder, Index, Kernel, Pointer, size_of
from relay_qext.graph import Node, TensorType
from relay_qext.kernel.convolution.depthwise import SlidingDepthwise
from relay_qext.kernel.convolution.tiled import TiledConvolution
from relay_qext.kernel.finishing import Residual
from relay_qext.kernel.loops import count_tiles, tile_start, tiles

_MOST_REPEATED = 0.15  # the share of the expanded rows that may be computed twice
_ODD_STRIPS_PENALTY = 0.05  # two threads cannot share an odd number of strips evenly


class Bottleneck(Kernel):
    """Its operands are those of the three kernels, without the data of the last two."""

    tuned = True

    def __init__(self, nodes: Sequence[Node], rows: int, expand: TiledConvolution, project: TiledConvolution) -> None:
        """`expand` and `project` are shaped for one strip, which gives `rows` rows of the result."""
        depthwise = nodes[1].operation
        assert isinstance(depthwise, SlidingDepthwise)
        self.rows, self.expand, self.depthwise, self.project = rows, expand, depthwise, project
        self.operand_counts = [len(node.operands) for node in nodes]
        self.result = nodes[2].results[0].type
        kernels = [node.operation for node in nodes if isinstance(node.operation, Kernel)]
        self.name = "strips of " + ", ".join(kernel.name for kernel in kernels)
        self.multiply_adds = sum(kernel.multiply_adds for kernel in kernels)

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> "Bottleneck | None":
        """The three nodes as one kernel, or None if the wide tensor is small or too many rows would be repeated."""
        expand, depthwise, project = (node.operation for node in nodes)
        assert isinstance(depthwise, SlidingDepthwise) and isinstance(project, TiledConvolution)
        if not isinstance(expand, TiledConvolution) or not (expand.can_write_strips and depthwise.can_write_strips):
            return None
        window = depthwise.window
        batch, height, width, channels = window.data_shape
        out_height = window.positions[0]
        row_bytes = width * channels * size_of(expand.dtype)
        cache_bytes = depthwise.filters.machine.second_level_cache_bytes
        if height * row_bytes < 2 * cache_bytes or project.pitch != project.shape[3]:
            return None

        def expanded_rows(rows: int) -> int:
            return count_tiles(out_height, rows) * window.span(0, rows)

        def cost(rows: int) -> float:
            is_odd = count_tiles(out_height, rows) % 2
            return expanded_rows(rows) * (1 + _ODD_STRIPS_PENALTY if is_odd else 1)

        fitting = [
            rows
            for rows in range(depthwise.rows, out_height, depthwise.rows)
            if window.span(0, rows) <= min(height, cache_bytes // row_bytes)
        ]
        rows = min(fitting, key=cost, default=0)
        if not rows or expanded_rows(rows) > (1 + _MOST_REPEATED) * height:
            return None
        first = expand.for_rows(window.span(0, rows), batch * height)
        last = project.for_rows(rows, batch * out_height)
        return cls(nodes, rows, first, last) if first and last else None

    def infer(self, *operands: TensorType) -> TensorType:
        return self.result

    def emit(self, builder: Builder, operands: Sequence[Pointer], results: Sequence[Pointer]) -> None:
        window, remaining = self.depthwise.window, iter(operands[1:])
        expanding, filtering, projecting = (list(islice(remaining, count - 1)) for count in self.operand_counts)
        batch, height, width, channels = window.data_shape
        out_height, out_width = window.positions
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
        """The projection's operands, with each residual advanced to where the strip begins."""
        steps = [step for step in self.project.steps if step.has_operand]
        moved = list(operands)
        for position, step in enumerate(steps, len(operands) - len(steps)):
            if isinstance(step, Residual):
                moved[position] += offset
        return moved
