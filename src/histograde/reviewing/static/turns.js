// A slide is turned by quarters, clockwise, about its own corner. That keeps its tiles on the viewer's grid.

export function turned([x, y], quarters) {
  return [[x, y], [-y, x], [-x, -y], [y, -x]][quarters & 3];
}
