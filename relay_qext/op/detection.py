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
    scales: tuple[float, ...]  # the divisors of the encoded y, x, height and width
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
        has_classes = self.classes > 0 and columns in (self.classes, self.classes + 1)
        require(has_classes, f"{scores} has no {self.classes} classes")
        limits = self.detections, self.classes_per_detection, self.detections_per_class if self.regular else 1
        require(min(limits) > 0, f"the numbers of detections and of classes for each must be positive, got {limits}")
        require(0 < self.overlap_threshold <= 1, f"the IoU threshold must be in (0, 1], got {self.overlap_threshold}")
        require(len(self.scales) == 4 and all(self.scales), f"there must be four scales, none 0, got {self.scales}")
        slots = self.detections * self.classes_per_detection
        shapes = (batch, slots, 4), (batch, slots), (batch, slots), (batch,)
        return tuple(TensorType(shape, "float32") for shape in shapes)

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
        per_detection = self.classes_per_detection
        if self.regular:
            found, anchors, classes = self._suppress(corners, scores, self.detections_per_class)
            rows = take(scores, anchors)
            classes = classes[:, None]
            padding = [(0, self.detections * (per_detection - 1)), (0, 0)]
        else:
            found, anchors, _ = self._suppress(corners, np.max(scores, 1, keepdims=True), self.detections)
            rows = take(scores, anchors)
            classes = heap_selected(rows, min(per_detection, self.classes))
            padding = [(0, 0), (0, per_detection - classes.shape[1])]

        def in_slots(values: Array) -> Array:
            """Flatten [detections, classes, numbers] to a row for each output slot. Unused slots are zero."""
            values = np.where(found[:, None, None], np.broadcast_to(values, (*classes.shape, values.shape[2])), _ZERO)
            return np.pad(values, [*padding, (0, 0)]).reshape(self.detections * per_detection, -1)

        return (
            in_slots(take(corners.transpose(), anchors)[:, None]),
            in_slots(classes.astype(np.float32)[..., None])[:, 0],
            in_slots(self._dequantized(pick(rows, classes))[..., None])[:, 0],
            np.sum(found.astype(np.float32)),
        )

    def _suppress(self, corners: Array, scores: Array, limit: int) -> tuple[Array, ...]:
        """Run one round for each detection on scores [anchor, class]. Gives whether each found a box, and which.

        A round picks the best box left and suppresses those that overlap it, so nothing is sorted. Only the winning
        class changes in a round, so the loop carries each class's best score. `suppressed` has one bit for each anchor
        and class, in words of 32 classes. A class yields at most `limit` boxes.
        """
        absent = np.float32(identity("maximum", "float32")) if self.scores is None else np.int16(-129)
        anchors, classes = (np.arange(size, dtype=np.int32) for size in scores.shape)
        words = np.arange(-(-classes.size // 32), dtype=np.int32)[:, None]

        def candidates(scores: Array) -> Array:
            return np.where(self._reaches_threshold(scores) & (scores > absent), scores.astype(absent.dtype), absent)

        def step(suppressed: Array, class_best: Array, counts: Array) -> tuple[Array, ...]:
            best = np.max(class_best)
            winning_class = first_true(class_best == best)
            is_winner = classes == winning_class
            word = winning_class >> 5
            bit = np.int32(1) << (winning_class & 31)
            is_available = (take(suppressed, word) & bit) == 0
            row = np.where(is_available, candidates(take(scores, winning_class, 1)), absent)
            anchor = first_true(row == best)
            counts = counts + is_winner.astype(np.int32)
            overlaps = _intersection_over_union(corners, take(corners, anchor, 1)) > np.float32(self.overlap_threshold)
            newly_suppressed = overlaps | (anchors == anchor)
            may_yield_more = take(counts, winning_class) < limit
            next_best = np.where(may_yield_more, _maximum(np.where(newly_suppressed, absent, row)), absent)
            suppressed = np.where((words == word) & newly_suppressed, suppressed | bit, suppressed)
            return suppressed, np.where(is_winner, next_best, class_best), counts, best > absent, anchor, winning_class

        none_suppressed = np.zeros((words.size, anchors.size), np.int32)
        initial = none_suppressed, candidates(np.max(scores, 0)), np.zeros_like(classes)
        return scan(step, initial, length=self.detections)[len(initial) :]

    def _reaches_threshold(self, scores: Array) -> Array:
        threshold = np.float32(self.score_threshold)
        if self.scores is None:
            return scores >= threshold
        levels = every_value(scores.dtype)
        failing = levels[~(self._dequantized(levels) >= threshold)]
        return scores > failing.max() if failing.size else np.True_

    def _dequantized(self, scores: Array) -> Array:
        return Dequantize(self.scores, "float32").canonicalize(scores) if self.scores else scores


@dataclass(frozen=True)
class NonMaxSuppression(Operator, name="non_max_suppression", arity=5):
    """The positions and scores of up to `count` boxes, and how many there are. A positive `sigma` makes it soft.

    Each step pops the best box from a queue, and compares it with the boxes chosen since it was last popped. Their
    overlaps may lower its score, and it is chosen if they do not. It goes back into the queue unless an overlap reaches
    the threshold or its score is now too low. A box without area overlaps nothing, not even itself, so it is chosen
    repeatedly, as in the interpreter.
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
        is_hard = is_constant(decay) and decay == 0
        output_slots = np.arange(self.count, dtype=np.int32)
        candidates = PriorityQueue.of(scores[:, None], scores > score_threshold)
        wanted = np.minimum(candidates.size, self.count)

        def step(
            slots: Array,
            size: Array,
            found: Array,
            chosen: Array,
            chosen_scores: Array,
            scores: Array,
            compared_count: Array,
        ) -> tuple[Array, ...]:
            """`compared_count` holds, for each box, how many of the chosen boxes it has been compared with."""
            queue = PriorityQueue(slots, size)
            box = queue.first
            score = element(scores, box)
            is_new = (output_slots >= element(compared_count, box)) & (output_slots < found)
            overlaps = _intersection_over_union(take(corners, chosen[:, 0], 1), take(corners, box, 1))
            survives = np.sum((is_new & (overlaps >= overlap_threshold)).astype(np.int32), dtype=np.int32) == 0
            queue = queue.popped(scores)
            decayed = score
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
                replaced(compared_count, box, found),
            )

        nothing = np.broadcast_to(np.int32(0), (self.count, 1))
        compared_count = np.broadcast_to(np.int32(0), (scores.size, 1))
        initial = *candidates, np.int32(0), nothing, nothing.astype(np.float32), scores[:, None], compared_count
        _, _, found, chosen, chosen_scores, *_ = while_loop(
            lambda _, size, found, *rest: (size > 0) & (found < wanted), step, initial
        )
        return chosen[:, 0], chosen_scores[:, 0], found


def _maximum(values: Array) -> Array:
    """The maximum of a vector. LLVM does not vectorize a float reduction, so floats are first reduced lane by lane."""
    whole = values.size // _LANES * _LANES
    if values.dtype.kind == "f" and whole:
        values = np.concatenate([np.max(values[:whole].reshape(-1, _LANES), 0), values[whole:]])
    return np.max(values)


def _intersection_over_union(corners: Array, box: Array) -> Array:
    """Of each box in `corners` with `box`. It is 0 unless both have an area."""
    height, width = (
        np.maximum(np.minimum(corners[axis + 2], box[axis + 2]) - np.maximum(corners[axis], box[axis]), _ZERO)
        for axis in range(2)
    )
    areas, area = ((sides[2] - sides[0]) * (sides[3] - sides[1]) for sides in (corners, box))
    shared = height * width
    return np.where((areas > 0) & (area > 0), shared / (area + areas - shared), _ZERO)
