"""Non-maximum suppression, with the interpreter's order among equal scores."""

from dataclasses import dataclass

import numpy as np

from relay_qext.graph import Array, TensorType, identity, is_constant, scan, take, while_loop
from relay_qext.op.arguments import EIGHT_BIT, check_dtype, check_quantization, require
from relay_qext.op.conversion import Dequantize
from relay_qext.op.operator import Operator
from relay_qext.op.priority_queue import PriorityQueue, element, replaced
from relay_qext.op.sorting import first_true, heap_selected, pick
from relay_qext.quant.fixed_point import every_value
from relay_qext.quant.parameters import Quantization

_ZERO = np.float32(0)
_LANES = 64


@dataclass(frozen=True)
class DetectionPostprocess(Operator, name="detection_postprocess"):
    """Decodes SSD's boxes and keeps the best. Gives their corners, classes and scores, and how many there are.

    Regular suppression treats each class by itself. The fast kind ranks a box by its best class, and reports
    `classes_per_detection` classes for it. Among equal scores the lower class comes first, and then the lower anchor.
    """

    scores: Quantization | None  # None for float32
    scales: tuple[float, ...]  # that divide the encoded y, x, height and width
    classes: int  # not counting the background, which may precede them
    detections: int
    classes_per_detection: int
    detections_per_class: int
    score_threshold: float
    overlap_threshold: float
    regular: bool

    def result_type(self, boxes: TensorType, scores: TensorType, anchors: TensorType) -> tuple[TensorType, ...]:
        check_dtype(boxes.dtype, ("float32",), "the boxes")
        check_dtype(scores.dtype, EIGHT_BIT if self.scores else ("float32",), "the scores")
        if self.scores:
            check_quantization(self.scores, scores, "the scores")
            require(self.scores.scale > 0, "the scores' scale must be positive")
        require(
            boxes.rank == scores.rank == 3 and boxes.shape[:2] == scores.shape[:2] and boxes.shape[2] >= 4,
            f"boxes must be [batch, n, 4 or more] and scores [batch, n, classes], got {boxes} and {scores}",
        )
        batch, count, columns = scores.shape
        require(scores.size, f"there must be scores, got {scores}")
        require(anchors == TensorType((count, 4), "float32"), f"the anchors must be float32[{count}, 4], got {anchors}")
        require(0 < self.classes >= columns - 1 and columns >= self.classes, f"{scores} has no {self.classes} classes")
        limits = self.detections, self.classes_per_detection, self.detections_per_class if self.regular else 1
        require(min(limits) > 0, f"the numbers of detections and of classes for each must be positive, got {limits}")
        require(0 < self.overlap_threshold <= 1, f"the IoU threshold must be in (0, 1], got {self.overlap_threshold}")
        require(len(self.scales) == 4 and all(self.scales), f"there must be four scales, none 0, got {self.scales}")
        slots = self.detections * self.classes_per_detection
        return tuple(
            TensorType(shape, "float32") for shape in [(batch, slots, 4), (batch, slots), (batch, slots), (batch,)]
        )

    def canonicalize(self, boxes: Array, scores: Array, anchors: Array) -> tuple[Array, ...]:
        scores = scores[:, :, scores.shape[2] - self.classes :]
        images = [self._detect(self._decode(boxes[i], anchors), scores[i]) for i in range(boxes.shape[0])]
        return tuple(np.stack(results) for results in zip(*images, strict=True))

    def _decode(self, boxes: Array, anchors: Array) -> Array:
        """Rows of tops, lefts, bottoms and rights. Centres and half sizes are computed in float64."""
        encoded = boxes[:, :4].transpose().astype(np.float64) / np.array(self.scales)[:, None]
        anchors = anchors.transpose().astype(np.float64)
        centres = (encoded[:2] * anchors[2:] + anchors[:2]).astype(np.float32)
        halves = (0.5 * np.exp(encoded[2:]) * anchors[2:]).astype(np.float32)
        return np.concatenate([centres - halves, centres + halves])

    def _detect(self, corners: Array, scores: Array) -> tuple[Array, ...]:
        width = self.classes_per_detection
        if self.regular:
            found, anchors, classes = self._suppress(corners, scores, self.detections_per_class)
            rows, classes, widths = (
                take(scores, anchors),
                classes[:, None],
                [(0, self.detections * (width - 1)), (0, 0)],
            )
        else:
            found, anchors, _ = self._suppress(corners, np.max(scores, 1, keepdims=True), self.detections)
            rows = take(scores, anchors)
            classes = heap_selected(rows, min(width, self.classes))
            widths = [(0, 0), (0, width - classes.shape[1])]

        def in_slots(values: Array) -> Array:
            """From [detections, classes, numbers], with zeros wherever there is no detection."""
            values = np.where(found[:, None, None], np.broadcast_to(values, (*classes.shape, values.shape[2])), _ZERO)
            return np.pad(values, [*widths, (0, 0)]).reshape(self.detections * width, -1)

        return (
            in_slots(take(corners.transpose(), anchors)[:, None]),
            in_slots(classes.astype(np.float32)[..., None])[:, 0],
            in_slots(self._real(pick(rows, classes))[..., None])[:, 0],
            np.sum(found.astype(np.float32)),
        )

    def _suppress(self, corners: Array, scores: Array, limit: int) -> tuple[Array, ...]:
        """For scores by [anchor, class]: whether each round finds a box, and its anchor and class.

        A round picks the best box left and strikes out its overlaps, so nothing is sorted.
        Only the winning class changes in a round, so each class's best score is carried rather than sought again.
        `struck` has a bit for each box of each class, 32 classes to a row.
        """
        absent = np.float32(identity("maximum", "float32")) if self.scores is None else np.int16(-129)
        anchors, classes = (np.arange(size, dtype=np.int32) for size in scores.shape)
        groups = np.arange(-(-classes.size // 32), dtype=np.int32)[:, None]

        def candidates(scores: Array) -> Array:
            return np.where(self._passes(scores) & (scores > absent), scores.astype(absent.dtype), absent)

        def step(struck: Array, leaders: Array, counts: Array) -> tuple[Array, ...]:
            best = np.max(leaders)
            winner = first_true(leaders == best)
            won, group, bit = classes == winner, winner >> 5, np.int32(1) << (winner & 31)
            row = np.where(take(struck, group) & bit == 0, candidates(take(scores, winner, 1)), absent)
            anchor, counts = first_true(row == best), counts + won.astype(np.int32)
            overlaps = _overlaps(corners, take(corners, anchor, 1)) > np.float32(self.overlap_threshold)
            strikes = overlaps | (anchors == anchor)
            leader = np.where(take(counts, winner) < limit, _maximum(np.where(strikes, absent, row)), absent)
            struck = np.where((groups == group) & strikes, struck | bit, struck)
            return struck, np.where(won, leader, leaders), counts, best > absent, anchor, winner

        initial = np.zeros((groups.size, anchors.size), np.int32), candidates(np.max(scores, 0)), np.zeros_like(classes)
        return scan(step, initial, length=self.detections)[3:]

    def _passes(self, scores: Array) -> Array:
        threshold = np.float32(self.score_threshold)
        if self.scores is None:
            return scores >= threshold
        levels = every_value(scores.dtype)
        failing = levels[~(self._real(levels) >= threshold)]
        return scores > failing.max() if failing.size else np.True_

    def _real(self, scores: Array) -> Array:
        return Dequantize(self.scores, "float32").canonicalize(scores) if self.scores else scores


@dataclass(frozen=True)
class NonMaxSuppression(Operator, name="non_max_suppression", arity=5):
    """The positions and scores of up to `count` boxes, and how many there are. A positive `sigma` makes it soft.

    The best box leaves a queue and meets those chosen since its last turn, and is chosen if they leave its score as it
    is. It then returns to the queue, until an overlap removes it. So one without area is chosen again and again.
    """

    count: int

    def result_type(self, boxes: TensorType, scores: TensorType, *numbers: TensorType) -> tuple[TensorType, ...]:
        require(
            scores.rank == 1 and scores.size and boxes.shape == (scores.size, 4),
            f"boxes and scores must be [n, 4] and [n], got {boxes} and {scores}",
        )
        for operand in boxes, scores, *numbers:
            check_dtype(operand.dtype, ("float32",), "each operand")
        require(not any(number.rank for number in numbers), "the thresholds and sigma must be scalars")
        require(self.count > 0, f"the number of boxes to keep must be positive, got {self.count}")
        return TensorType((self.count,), "int32"), TensorType((self.count,), "float32"), TensorType((), "int32")

    def evaluate(self, *operands: Array) -> Array:
        """A loop of unknown length is not folded."""
        return NotImplemented

    def canonicalize(
        self, boxes: Array, scores: Array, overlap_threshold: Array, score_threshold: Array, sigma: Array
    ) -> tuple[Array, ...]:
        first, second = boxes.transpose()[:2], boxes.transpose()[2:]
        corners = np.concatenate([np.minimum(first, second), np.maximum(first, second)])
        decay = np.where(sigma > 0, np.float32(-0.5) / np.where(sigma > 0, sigma, np.float32(1)), _ZERO)
        is_hard, ranks = is_constant(decay) and decay == 0, np.arange(self.count, dtype=np.int32)
        candidates = PriorityQueue.of(scores[:, None], scores > score_threshold)
        wanted = np.minimum(candidates.size, self.count)

        def step(
            slots: Array, size: Array, found: Array, chosen: Array, chosen_scores: Array, scores: Array, met: Array
        ) -> tuple[Array, ...]:
            """`met` holds, for each box, how many of the chosen ones have already had their effect on it."""
            queue = PriorityQueue(slots, size)
            box = queue.first
            score = element(scores, box)
            is_new = (ranks >= element(met, box)) & (ranks < found)
            overlaps = _overlaps(take(corners, chosen[:, 0], 1), take(corners, box, 1))
            survives = np.sum((is_new & (overlaps >= overlap_threshold)).astype(np.int32), dtype=np.int32) == 0
            queue, decayed = queue.popped(scores), score
            if not is_hard:
                factors = np.where(is_new & (sigma > 0), np.exp(decay * overlaps * overlaps), np.float32(1))
                decayed = np.prod(np.concatenate([score[None], factors[::-1]]))
                scores = replaced(scores, box, decayed)
            is_chosen = survives & (decayed == score)
            return (
                *queue.pushed(scores, box, survives & (decayed > score_threshold)),
                found + is_chosen.astype(np.int32),
                replaced(chosen, found, np.where(is_chosen, box, 0)),
                replaced(chosen_scores, found, np.where(is_chosen, score, _ZERO)),
                scores,
                replaced(met, box, found),
            )

        nothing = np.broadcast_to(np.int32(0), (self.count, 1))
        met = np.broadcast_to(np.int32(0), (scores.size, 1))
        initial = *candidates, np.int32(0), nothing, nothing.astype(np.float32), scores[:, None], met
        _, _, found, chosen, chosen_scores, *_ = while_loop(
            lambda _, size, found, *rest: (size > 0) & (found < wanted), step, initial
        )
        return chosen[:, 0], chosen_scores[:, 0], found


def _maximum(values: Array) -> Array:
    """Of a vector. Floats go by columns, since the compiler will not reorder their reduction to vectorize it."""
    whole = values.size // _LANES * _LANES
    if values.dtype.kind == "f" and whole:
        values = np.concatenate([np.max(values[:whole].reshape(-1, _LANES), 0), values[whole:]])
    return np.max(values)


def _overlaps(corners: Array, box: Array) -> Array:
    """Each box's intersection with one box, over their union. It is 0 unless both have an area."""
    height, width = (
        np.maximum(np.minimum(corners[axis + 2], box[axis + 2]) - np.maximum(corners[axis], box[axis]), _ZERO)
        for axis in range(2)
    )
    areas, area = ((sides[2] - sides[0]) * (sides[3] - sides[1]) for sides in (corners, box))
    shared = height * width
    return np.where((areas > 0) & (area > 0), shared / (area + areas - shared), _ZERO)
