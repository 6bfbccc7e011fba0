"""The chart in docs/performance.md."""

from html import escape

from benchmarks.figures import number

ROW, LABELS, BARS = 30, 250, 380


def drain_rates(figures):
    rates = {}
    for figure in figures:
        if figure.work.startswith("Drain"):
            rates[f"clustermgr, {figure.work.partition(', ')[2]}"] = figure.value
            rates[figure.against] = figure.baseline
    rates = sorted(((rate, name) for name, rate in rates.items() if rate), reverse=True)
    shapes = ['<text x="16" y="26" font-weight="600">/bin/true jobs a second, on 8 slots</text>']
    for row, (rate, name) in enumerate(rates):
        y, width = 44 + ROW * row, max(2, BARS * rate / rates[0][0])
        colour = "#2563eb" if name.startswith("clustermgr") else "#94a3b8"
        shapes += [
            f'<text x="{LABELS - 10}" y="{y + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LABELS}" y="{y}" width="{width:.0f}" height="20" rx="3" fill="{colour}"/>',
            f'<text x="{LABELS + width + 8:.0f}" y="{y + 15}">{number(rate)}</text>',
        ]
    size = f'width="{LABELS + BARS + 70}" height="{54 + ROW * len(rates)}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" '
            'font-size="14" fill="#0f172a">',
            '<rect width="100%" height="100%" rx="6" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
