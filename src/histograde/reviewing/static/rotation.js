// A slide is turned by quarters, clockwise, about its own corner. That keeps its tiles on the viewer's grid.

export function turned([x, y], quarters) {
  const sign = quarters & 2 ? -1 : 1;
  return quarters & 1 ? [-sign * y, sign * x] : [sign * x, sign * y];
}
