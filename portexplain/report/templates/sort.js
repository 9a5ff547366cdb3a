// A click on a header sorts each section by that column. Members stay under their group.
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}

function sortBy(header) {
  const table = header.closest("table");
  const before = [...header.parentElement.cells].slice(0, header.cellIndex);
  const column = before.reduce((sum, cell) => sum + cell.colSpan, 0);
  const numeric = header.classList.contains("number");
  const previous = header.getAttribute("aria-sort");
  const descending = previous ? previous === "ascending" : numeric;
  table.querySelectorAll("[aria-sort]").forEach((each) => each.removeAttribute("aria-sort"));
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");

  // The collapsed rows would no longer be adjacent.
  table.querySelectorAll("input").forEach((checkbox) => (checkbox.checked = true));

  const compare = (first, second) => {
    const [a, b] = [first.cells[column], second.cells[column]];
    const blankLast = (a.textContent === "") - (b.textContent === "");
    const difference = a.dataset.value - b.dataset.value;
    const order = Number.isNaN(difference)
      ? a.textContent.localeCompare(b.textContent, undefined, { numeric: true })
      : difference;
    return blankLast || (descending ? -order : order);
  };
  for (const body of table.tBodies) {
    const families = [];
    for (const row of body.querySelectorAll("tr:not(.headers, .ellipsis)")) {
      if (row.classList.contains("child")) families.at(-1).members.push(row);
      else families.push({ head: row, members: [] });
    }
    families.sort((a, b) => compare(a.head, b.head));
    for (const { head, members } of families) body.append(head, ...members.sort(compare));
  }
}
