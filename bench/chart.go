package main

import (
	"bytes"
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"
)

// chart draws latency and throughput side by side, with a bar for each system.
func chart(latency, throughput []*result) []byte {
	const width, names, panel, longest, top, step = 860, 160, 350, 250, 44, 26
	height := top + step*len(latency) + 36
	svg := new(bytes.Buffer)
	text := func(x, y float64, attributes, content string) {
		fmt.Fprintf(svg, "<text x=\"%.0f\" y=\"%.0f\" %s>%s</text>\n", x, y, attributes, html.EscapeString(content))
	}
	bar := func(x, y, length float64, r *result, opacity float64) {
		colour := "#afb8c1"
		if strings.HasPrefix(r.name, "jobcar") {
			colour = "#0969da"
		} else if r.durable {
			colour = "#57606a"
		}
		fmt.Fprintf(svg, "<rect x=\"%.0f\" y=\"%.0f\" width=\"%.1f\" height=\"16\" fill=%q opacity=\"%g\"/>\n", x, y, length, colour, opacity)
	}
	most := func(results []*result, value func(*result) float64) float64 {
		return value(slices.MaxFunc(results, func(a, b *result) int { return cmp.Compare(value(a), value(b)) }))
	}
	fmt.Fprintf(svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>jobcar beside other job systems</title>
<rect width="100%%" height="100%%" fill="#fff"/>
`, width, height)
	text(names, 26, `font-weight="bold"`, "One job, ms: p50 / p99 (shorter is better)")
	text(names+panel, 26, `font-weight="bold"`, "Jobs a second, "+togetherIs+" (longer is better)")
	perMilli := longest / most(latency, (*result).p99)
	perRate := longest / most(throughput, (*result).rate)
	for i, r := range latency {
		y := float64(top + step*i)
		rate := throughput[i].rate()
		text(names-10, y+13, `text-anchor="end"`, r.name)
		bar(names, y, perMilli*r.p99(), r, 0.3)
		bar(names, y, perMilli*r.p50(), r, 1)
		text(names+perMilli*r.p99()+6, y+13, "", figure(r.p50())+" / "+figure(r.p99()))
		bar(names+panel, y, perRate*rate, r, 1)
		text(names+panel+perRate*rate+6, y+13, "", figure(rate))
	}
	text(names, float64(height-14), `font-size="11"`, fmt.Sprintf("The job is %s -c %s. The light grey systems sync nothing. An early one hands over its result before storing it.", *shell, command))
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
