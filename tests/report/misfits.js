// What a reader cannot read at the window's width: text under 11 pixels, text or points cut off,
// numbers broken across lines, and chart labels on top of each other.
() => {
  const found = [];
  const isCut = (element, { left, right }) => {
    for (let box = element; box; box = box.parentElement) {
      const clips = box === document.documentElement || getComputedStyle(box).overflowX !== "visible";
      const edges = box.getBoundingClientRect();
      if (clips && (left < edges.left - 1 || right > edges.right + 1)) return true;
    }
    return false;
  };
  const rectsOf = (node, start, end) => {
    const range = new Range();
    range.setStart(node, start);
    range.setEnd(node, end);
    return [...range.getClientRects()].filter(({ width }) => width > 0);
  };
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const [element, text] = [node.parentElement, node.data.trim()];
    if (!text || !element.checkVisibility()) continue;
    const rects = rectsOf(node, 0, node.length);
    if (!rects.length) continue;
    const { a, b } = element.getScreenCTM?.() ?? { a: 1, b: 0 };
    if (parseFloat(getComputedStyle(element).fontSize) * Math.hypot(a, b) < 11) found.push(`small: ${text}`);
    if (rects.some((rect) => isCut(element, rect))) found.push(`cut: ${text}`);
    for (const { 0: number, index } of node.data.matchAll(/(?<!\S)\d[\d,.]*\d(?!\S)/g)) {
      const tops = rectsOf(node, index, index + number.length).map(({ top }) => Math.round(top));
      if (new Set(tops).size > 1) found.push(`broken: ${number}`);
    }
  }
  for (const point of document.querySelectorAll(".point")) {
    const rect = point.getBoundingClientRect();
    if (rect.width && isCut(point, rect)) found.push("cut: a point");
  }
  for (const chart of document.querySelectorAll("svg")) {
    const labels = [...chart.querySelectorAll("text")].map((each) => [each.textContent, each.getBoundingClientRect()]);
    labels.forEach(([text, one], at) => {
      for (const [otherText, other] of labels.slice(at + 1)) {
        // A label's box is a little larger than its letters.
        const across = Math.min(one.right, other.right) - Math.max(one.left, other.left);
        const down = Math.min(one.bottom, other.bottom) - Math.max(one.top, other.top);
        if (across > 3 && down > Math.min(one.height, other.height) / 2) found.push(`overlap: ${text}, ${otherText}`);
      }
    });
  }
  return found;
}
