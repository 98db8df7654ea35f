"""The figures as Markdown tables, and as a chart."""

import re
from statistics import median

from benchmarks.plan import BESIDE_BOUNDS, BESIDE_PEERS, COSTS, HEADLINE, NAMES, ONES
from benchmarks.trials import RATE, REDIS_CPU, Figure

ROLES = ("producer", "worker", "redis")


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def spread(values):
    if len(values) == 1:
        return number(values[0])
    return f"{number(median(values))} ({number(min(values))} to {number(max(values))})"


def table(heads, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows)) if rows else ""


def fill(page, sections):
    """The page, with each section between its `<!-- begin NAME -->` and `<!-- end NAME -->`."""
    for name, text in sections.items():
        begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
        if not (old := re.search(f"{begin}.*?{end}", page, re.DOTALL)):
            raise SystemExit(f"the page lacks {begin} and {end}")
        page = page.replace(old[0], "\n\n".join(filter(None, [begin, text, end])))
    return page


class Report:
    def __init__(self, samples):
        self.samples = samples

    def sections(self, surveys):
        """Each part of the page by its marker's name. What was not measured is empty."""
        problems = dict.fromkeys(self.samples.problems.values())
        return {
            "run": "\n\n".join([self.samples.machine, *problems]),
            "peers": self.compared(BESIDE_PEERS, "Best peer"),
            "bounds": self.compared(BESIDE_BOUNDS, "Compared with"),
            "costs": self.costs(COSTS),
            "capacity": self.capacity(),
            **{name: self.survey(self.samples.surveys.get(name, [])) for name in surveys},
        }

    def _others(self, row):
        """The name, set-up and values of each that was measured, best first."""
        found = []
        for name, other in row.others.items():
            if not isinstance(other, list):
                found.append((name, "", [other]))
            elif best := self.samples.best(other, row.figure):
                found.append((name, _described(best), self.samples.values(best, row.figure)))
        return sorted(found, key=lambda each: median(each[-1]), reverse=row.figure.higher_is_better)

    def compared(self, rows, head):
        lines = []
        for row in rows:
            ours, others = self.samples.values(row.ours, row.figure), self._others(row)
            if not (ours and others and all(map(self.samples.tried, row.rivals))):
                continue
            (name, setup, best), *rest = others
            ratio = row.figure.times_better(median(ours), median(best))
            lines.append(
                [
                    f"{row.title}, {row.figure.unit}",
                    spread(ours),
                    f"{name}{setup}: {spread(best)}",
                    f"**{ratio:.2f}**",
                    f"{row.target:g}{'' if ratio >= row.target else ', missed'}" if row.target else "",
                    "; ".join(f"{name} {number(median(values))}" for name, _, values in rest),
                ]
            )
        heads = ["Work", "toolfleet", head, "Times better", "Target", "The rest"]
        columns = len(heads) if any(line[-1] for line in lines) else len(heads) - 1
        return table(heads[:columns], [line[:columns] for line in lines])

    def costs(self, rows):
        lines = [
            [
                row.title,
                spread(rates),
                *(number(self.samples.median(row.ours, Figure(f"{role} cpu", "µs"))) for role in ROLES),
            ]
            for row in rows
            if (rates := self.samples.values(row.ours, RATE))
        ]
        return table(["Work", "calls/s", "Producer, µs a call", "Worker", "Redis"], lines)

    def capacity(self):
        """Where Redis's one core would be full."""
        lines = []
        for title, row in (("Batches of 8", HEADLINE), ("Batches of 1", ONES)):
            if costs := self.samples.values(row.ours, REDIS_CPU):
                rate = float(f"{1e6 / median(costs):.2g}")
                lines.append([title, number(rate), f"{rate / 1000:.0f}"])
        return table(
            ["Work", "calls/s that fill Redis's core", "Cores that tools of 1 ms CPU then need"], lines
        )

    def survey(self, rounds):
        """A title of the form `row | column` puts its figure in that column."""
        cells = {}
        for title in dict.fromkeys(title for figures in rounds for title in figures):
            row, _, column = title.partition(" | ")
            values = [figures[title] for figures in rounds if title in figures]
            cells.setdefault(row, {})[column or "Measured"] = spread(values)
        columns = list(dict.fromkeys(column for row in cells.values() for column in row))
        lines = [[title, *(row.get(column, "") for column in columns)] for title, row in cells.items()]
        return table(["Figure", *columns], lines)

    def chart(self, row):
        """One row's medians as bars, in SVG."""
        bars = [(median(values), name) for name, _, values in self._others(row)]
        rates = sorted([(self.samples.median(row.ours, RATE), "toolfleet"), *bars], reverse=True)
        height = 56 + 30 * len(rates)
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{height}" role="img" '
            'font-family="system-ui, sans-serif" font-size="14" fill="#1f2937">',
            f'<rect width="680" height="{height}" rx="8" fill="#fff"/>',
            f'<text x="16" y="28" font-weight="600">{row.title}: calls a second</text>',
        ]
        for place, (rate, name) in enumerate(rates):
            top, width = 46 + 30 * place, 470 * rate / rates[0][0]
            colour = "#2563eb" if name == "toolfleet" else "#9ca3af"
            parts += [
                f'<text x="120" y="{top + 15}" text-anchor="end">{name}</text>',
                f'<rect x="130" y="{top}" width="{width:.0f}" height="20" rx="2" fill="{colour}"/>',
                f'<text x="{138 + width:.0f}" y="{top + 15}">{number(rate)}</text>',
            ]
        return "\n".join([*parts, "</svg>\n"])


def _described(trial):
    """Which of a peer's set-ups this is."""
    if trial.setup.system not in NAMES:
        return ""
    how = {"poll": "polled", "sandboxed": "sandboxed"}.get(trial.load.interface)
    notes = ", ".join(filter(None, [trial.setup.workers == 2 and "2 workers", how]))
    return f" ({notes})" if notes else ""
