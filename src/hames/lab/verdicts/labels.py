"""Place the labels of a scatter plot so that none covers another, or a point.

Points that cannot be told apart share one label, with a line for each. All lengths are in points.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Point = tuple[float, float]
LINE = 11.0  # the height of one
_GAP = 2.0
_DOT = 4.0
_CROWD = 7.0  # points this close are one


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float

    def overlaps(self, other: "Box") -> bool:
        across = self.left < other.right + _GAP and other.left < self.right + _GAP
        return across and self.bottom < other.top + _GAP and other.bottom < self.top + _GAP

    def holds(self, other: "Box") -> bool:
        across = self.left <= other.left and other.right <= self.right
        return across and self.bottom <= other.bottom and other.top <= self.top

    def nearest(self, point: Point) -> Point:
        return min(max(point[0], self.left), self.right), min(max(point[1], self.bottom), self.top)


class Label(NamedTuple):
    members: list[int]  # its points, from the top down
    anchor: Point
    box: Box
    adjacent: bool  # or else it needs a line to its anchor


def place(
    points: Sequence[Point], widths: Sequence[float], frame: Box, lines: Sequence[Box] = ()
) -> list[Label]:
    """Give each label the nearest free place inside the frame, or else one beside the frame.

    `lines` are drawn already, and are avoided where there is room.
    """
    dots = [Box(x - _DOT, y - _DOT, x + _DOT, y + _DOT) for x, y in points]
    avoided = list(lines)
    labels: list[Label] = []
    for members in _crowds(points):
        anchor = points[members[len(members) // 2]]
        size = max(widths[each] for each in members), LINE * len(members)
        taken = [*dots, *(label.box for label in labels)]
        others = [point for each, point in enumerate(points) if each not in members]
        around = (box for box in _around(anchor, size, frame) if frame.holds(box))
        free = [box for box in around if not any(map(box.overlaps, taken))]
        clear = (box for box in free if _is_clear(box, anchor, others, labels, avoided))
        box = next(clear, free[0] if free else None) or _beside(size, frame, labels)
        adjacent = len(members) == 1 and math.dist(anchor, box.nearest(anchor)) < 10
        labels.append(Label(members, anchor, box, adjacent))
        avoided += _along(anchor, box)
    return labels


def _crowds(points: Sequence[Point]) -> list[list[int]]:
    """Group the points, the largest crowd first, as it needs the most room."""
    crowds: list[list[int]] = []
    for index, point in enumerate(points):
        near = (crowd for crowd in crowds if math.dist(points[crowd[0]], point) < _CROWD)
        if crowd := next(near, None):
            crowd.append(index)
        else:
            crowds.append([index])
    downwards = (sorted(crowd, key=lambda each: -points[each][1]) for crowd in crowds)
    return sorted(downwards, key=len, reverse=True)


def _is_clear(
    box: Box, anchor: Point, others: Sequence[Point], labels: Sequence[Label], lines: Sequence[Box]
) -> bool:
    """Whether it crosses nothing, and would not be taken for another point's label."""
    reach = min(math.dist(anchor, box.nearest(anchor)), 14)
    if any(math.dist(point, box.nearest(point)) < reach for point in others):
        return False
    crosses = any(label.box.holds(step) for step in _along(anchor, box) for label in labels)
    return not crosses and not any(map(box.overlaps, lines))


def _along(point: Point, box: Box) -> list[Box]:
    (x, y), end = point, box.nearest(point)
    steps = int(math.dist(point, end) / 5)
    spots = ((x + (end[0] - x) * n / steps, y + (end[1] - y) * n / steps) for n in range(1, steps))
    return [Box(*spot, *spot) for spot in spots]


def _around(point: Point, size: Point, frame: Box) -> Iterator[Box]:
    """Yield places to the right and left of a point, ever further away."""
    width, height = size
    first = 8 if height <= LINE else 26
    for distance in range(first, int(frame.top - frame.bottom), 9):
        for degrees in (0, 180, 30, 330, 150, 210, 60, 300, 120, 240):
            across, up = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
            left = point[0] + across * distance - width * (across < 0)
            bottom = point[1] + up * distance + (up - 1) * height / 2
            yield Box(left, bottom, left + width, bottom + height)


def _beside(size: Point, frame: Box, labels: Sequence[Label]) -> Box:
    left = frame.right + 4 * _DOT
    below = (label.box.bottom - 2 * _GAP for label in labels if label.box.left >= left)
    top = min(below, default=frame.top)
    return Box(left, top - size[1], left + size[0], top)
