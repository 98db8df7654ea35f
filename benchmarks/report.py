"""The figures as Markdown tables, and as a chart."""

from statistics import median

ROLES = ("producer", "worker", "redis")


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def spread(values):
    return f"{number(median(values))} ({number(min(values))} to {number(max(values))})"


def table(heads, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows))


class Report:
    def __init__(self, samples):
        self.samples = samples

    def values(self, trial, figure):
        return [sample[figure] for sample in self.samples[trial]]

    def median(self, trial, figure):
        return median(self.values(trial, figure))

    def compared(self, rows):
        lines = []
        for row in rows:
            higher = row.figure == "rate"
            ranked = sorted(
                row.others, key=lambda name: self.median(row.others[name], row.figure), reverse=higher
            )
            best = row.others[ranked[0]]
            ratio = (self.median(row.ours, row.figure) / self.median(best, row.figure)) ** (
                1 if higher else -1
            )
            lines.append(
                [
                    f"{row.title}, {'calls/s' if higher else 'ms'}",
                    spread(self.values(row.ours, row.figure)),
                    f"{ranked[0]}: {spread(self.values(best, row.figure))}",
                    f"**{ratio:.2f}**",
                    f"{row.target:g}{'' if ratio >= row.target else ', missed'}",
                    "; ".join(
                        f"{name} {number(self.median(row.others[name], row.figure))}" for name in ranked[1:]
                    ),
                ]
            )
        return table(["Work", "toolfleet", "Best other", "Times better", "Target", "The rest"], lines)

    def costs(self, rows):
        lines = [
            [
                row.title,
                spread(self.values(row.ours, "rate")),
                *(number(self.median(row.ours, f"{role} cpu")) for role in ROLES),
            ]
            for row in rows
        ]
        return table(["Work", "calls/s", "Producer, µs a call", "Worker", "Redis"], lines)

    def chart(self, row):
        """One row's medians as bars, in SVG."""
        bars = {"toolfleet": row.ours, **row.others}
        rates = sorted(((self.median(trial, "rate"), name) for name, trial in bars.items()), reverse=True)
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
