"""Copies a strip of a convolution's data onto the stack, padded and in the type that the dot instruction takes."""

from dataclasses import dataclass

from relay_qext.codegen import Builder, Index, Pointer, Setting, size_of
from relay_qext.kernel.isa import conversion_offset, convert
from relay_qext.kernel.loops import fill, vectors
from relay_qext.kernel.window import Window

_SLACK = 16  # elements past the strip's end, which the last dot instruction may read and multiply by zero


@dataclass(frozen=True)
class Strip:
    window: Window
    rows: int  # of the output
    dtype: str
    padding: Setting
    vector_bytes: int
    reads_past_runs: bool  # whether the kernel may read into the slack, which the data itself does not have

    @property
    def pitch(self) -> int:
        return self.window.span(1, self.window.positions[1]) * self.window.data_shape[3]

    @property
    def nbytes(self) -> int:
        return self.window.span(0, self.rows) * self.pitch * size_of(self.dtype)

    def is_in_place(self, data_dtype: str) -> bool:
        """Whether the data needs no change, and is read where it lies."""
        return self._is_contiguous and data_dtype == self.dtype and not self.reads_past_runs

    def stage(self, builder: Builder, data: Pointer, image: Index, first_row: Index) -> Pointer:
        """The data for the output rows from `first_row` on."""
        window, pitch = self.window, self.pitch
        _, height, width, channels = window.data_shape
        rows, first = window.span(0, self.rows), first_row * window.strides[0] - window.padding[0]
        source = data + (image * height + first) * (width * channels)
        if self.is_in_place(data.dtype):
            return source
        staged = builder.stack(self.dtype, rows * pitch + _SLACK)
        if self._is_contiguous:
            self._copy(builder, source, staged, rows * pitch)
        else:
            self._copy_padded(builder, source, staged, first)
        fill(builder, staged + rows * pitch, _SLACK, 0, self._lanes)
        return staged

    @property
    def _is_contiguous(self) -> bool:
        return not any(self.window.padding[:3]) and self.pitch == self.window.data_shape[2] * self.window.data_shape[3]

    @property
    def _lanes(self) -> int:
        return self.vector_bytes // size_of(self.dtype)

    def _copy_padded(self, builder: Builder, source: Pointer, staged: Pointer, first: Index) -> None:
        """`source` is row `first` of the image, which may lie above it."""
        _, height, width, channels = self.window.data_shape
        top, left, bottom, _ = self.window.padding
        padding = builder.number_of(self.padding) + conversion_offset(source.dtype, self.dtype)
        pitch, lanes = self.pitch, self._lanes
        before = min(left * channels, pitch)
        copied = min(width * channels, pitch - before)
        with builder.loop(self.window.span(0, self.rows)) as row:
            target, position = staged + row * pitch, builder.value(first + row)
            with builder.when((position >= 0) & (position < height)):
                fill(builder, target, before, padding, lanes)
                self._copy(builder, source + row * (width * channels), target + before, copied)
                fill(builder, target + before + copied, pitch - before - copied, padding, lanes)
            if top or bottom:
                with builder.otherwise():
                    fill(builder, target, pitch, padding, lanes)

    def _copy(self, builder: Builder, source: Pointer, target: Pointer, count: int) -> None:
        for offset, width in vectors(builder, count, self._lanes):
            (target + offset).store(convert((source + offset).load(width), self.dtype))
