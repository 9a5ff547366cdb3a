// Injected into a page by test_browser.py. Writes its findings to document.title as JSON.
const findings = { errors: [], requests: [], overlaps: [], cropped: [], scrollingTables: [], chartCount: 0, labelCount: 0 };
addEventListener("error", (event) => event.message && findings.errors.push(event.message));
addEventListener("securitypolicyviolation", (event) => findings.requests.push(event.blockedURI));

function boxesOverlap(a, b) {
  const overlapWidth = Math.min(a.right, b.right) - Math.max(a.left, b.left);
  return overlapWidth > 0.5 && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 0.5;
}

function inspectCharts() {
  for (const svg of document.querySelectorAll("svg")) {
    const frame = svg.getBoundingClientRect();
    const labels = [...svg.querySelectorAll("text")].map((text) => ({
      text: text.textContent,
      box: text.getBoundingClientRect(),
    }));
    findings.chartCount += 1;
    findings.labelCount += labels.length;
    labels.forEach(({ text, box }, index) => {
      const overflows = [frame.left - box.left, box.right - frame.right, frame.top - box.top, box.bottom - frame.bottom];
      if (Math.max(...overflows) > 1) findings.cropped.push(text);
      for (const other of labels.slice(0, index)) {
        if (boxesOverlap(box, other.box)) findings.overlaps.push([text, other.text]);
      }
    });
  }
}

function getSortButton(table, header) {
  return [...table.querySelectorAll("button")].find((button) => button.textContent === header);
}

function sortAndGetRowNames(table, header) {
  getSortButton(table, header).click();
  return [...table.querySelectorAll("tbody th[scope=row]")].filter((cell) => cell.checkVisibility()).map((cell) => cell.textContent);
}

addEventListener("load", () => setTimeout(() => {
  findings.requests.push(...performance.getEntriesByType("resource").map((entry) => entry.name));
  inspectCharts();
  for (const panel of document.querySelectorAll(".panel")) {
    if (panel.scrollWidth > panel.clientWidth) findings.scrollingTables.push(panel.textContent.slice(0, 80));
  }
  const page = document.documentElement;
  if (page.scrollWidth > page.clientWidth) findings.cropped.push("the page");
  for (const card of document.querySelectorAll(".card")) {
    if (card.scrollWidth > card.clientWidth) findings.cropped.push(card.textContent);
  }
  findings.overviewBottom = document.querySelector("#overview")?.getBoundingClientRect().bottom;
  const table = document.querySelector("table:has(tfoot)");
  if (table && getSortButton(table, "Drawdown share")) {
    findings.descending = sortAndGetRowNames(table, "Drawdown share");
    findings.ascending = sortAndGetRowNames(table, "Drawdown share");
  }
  document.title = JSON.stringify(findings);
}));
