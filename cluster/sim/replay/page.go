package replay

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"strings"
	"time"

	"github.com/heddle-scheduler/heddle/messages"
)

// Columns lists the column headers for the rows of BuildTable.
var Columns = []string{
	"CONFIG", "QUEUE", "JOBS", "FINISHED", "MAKESPAN", "USE", "WAIT-MEAN", "WAIT-P50", "WAIT-P95",
	"SLOWDOWN", "SMALL-JOBS", "ON-HOST", "FAIRNESS", "PREEMPTED",
}

// BuildTable returns one row for each report and, if the report has several queues, one row for each queue.
func BuildTable(reports []*Report) (rows [][]string) {
	appendRow := func(config, queue, makespan string, utilisation float64, f *Metrics) {
		locality := "-"
		if f.HostLocality != nil {
			locality = formatPercent(*f.HostLocality)
		}
		rows = append(rows, []string{
			config, queue, fmt.Sprint(f.Jobs), fmt.Sprint(f.FinishedCount), makespan, formatPercent(utilisation),
			formatMetric(f.FinishedCount, formatSeconds(f.WaitMean)),
			formatMetric(f.FinishedCount, formatSeconds(f.WaitP50)),
			formatMetric(f.FinishedCount, formatSeconds(f.WaitP95)),
			formatMetric(f.FinishedCount, fmt.Sprintf("%.2f", f.SlowdownMean)),
			formatMetric(f.SmallJobs, formatSeconds(f.SmallJobMeanResponseSeconds)), locality,
			formatMetric(f.FinishedCount, fmt.Sprintf("%.2f", f.Fairness)), fmt.Sprint(f.Preemptions),
		})
	}
	for _, report := range reports {
		appendRow(report.Config, "(all)", formatSeconds(report.MakespanSeconds), report.Utilisation, &report.Metrics)
		for i := range report.Queues {
			if queue := &report.Queues[i]; len(report.Queues) > 1 {
				appendRow(report.Config, string(queue.Queue), "-", queue.Utilisation, &queue.Metrics)
			}
		}
	}
	return rows
}

// formatMetric returns value, or "-" if jobCount is zero, because a zero metric would rank best in a comparison.
func formatMetric(jobCount int, value string) string {
	if jobCount == 0 {
		return "-"
	}
	return value
}

func formatPercent(fraction float64) string { return fmt.Sprintf("%.1f%%", 100*fraction) }

func formatSeconds(seconds float64) string {
	switch {
	case seconds < 600:
		return fmt.Sprintf("%.1fs", seconds)
	case seconds < 2*86400:
		return messages.FormatDuration(time.Duration(seconds * float64(time.Second)).Round(time.Minute))
	}
	return fmt.Sprintf("%.1fd", seconds/86400)
}

//go:embed page.html
var pageSource string

// plotWidth and plotHeight are the dimensions of a plot's area, in SVG units.
const (
	plotWidth  = 800
	plotHeight = 240
)

type plot struct {
	Title  string
	Lines  []string
	XTicks []tick
}

type tick struct {
	X     float64
	Label string
}

// WritePage writes reports to w as a self-contained HTML page.
func WritePage(w io.Writer, title string, cluster Cluster, reports []*Report) error {
	page, err := template.New("page").Funcs(template.FuncMap{"colour": func(i int) int { return i % 6 }}).Parse(pageSource)
	if err != nil {
		return err
	}
	return page.Execute(w, struct {
		Title   string
		Cluster Cluster
		Reports []*Report
		Columns []string
		Rows    [][]string
		Plots   []plot
	}{title, cluster, reports, Columns, BuildTable(reports), []plot{buildUtilisationPlot(reports), buildWaitPlot(reports)}})
}

// formatPolyline returns the SVG points attribute for count points whose coordinates range from 0 to 1.
func formatPolyline(count int, point func(i int) (x, y float64)) string {
	var points strings.Builder
	for i := range count {
		x, y := point(i)
		fmt.Fprintf(&points, "%.1f,%.1f ", x*plotWidth, (1-y)*plotHeight)
	}
	return points.String()
}

func buildUtilisationPlot(reports []*Report) plot {
	maxSeconds := 1.0
	for _, report := range reports {
		maxSeconds = max(maxSeconds, report.MakespanSeconds)
	}
	p := plot{Title: "Cores in use over time"}
	for _, report := range reports {
		p.Lines = append(p.Lines, formatPolyline(plotPoints, func(i int) (x, y float64) {
			return (float64(i) + 0.5) / plotPoints * report.MakespanSeconds / maxSeconds, report.utilisationSeries[i]
		}))
	}
	for quarter := range 5 {
		p.XTicks = append(p.XTicks, tick{float64(quarter) * plotWidth / 4, formatSeconds(float64(quarter) * maxSeconds / 4)})
	}
	return p
}

func buildWaitPlot(reports []*Report) plot {
	maxSeconds := 10.0
	for _, report := range reports {
		maxSeconds = max(maxSeconds, report.waitQuantiles[plotPoints])
	}
	getPosition := func(seconds float64) float64 { return math.Log1p(seconds) / math.Log1p(maxSeconds) }
	p := plot{Title: "Cumulative distribution of wait time"}
	for _, report := range reports {
		p.Lines = append(p.Lines, formatPolyline(plotPoints+1, func(i int) (x, y float64) {
			return getPosition(report.waitQuantiles[i]), float64(i) / plotPoints
		}))
	}
	tickDurations := []time.Duration{
		0, time.Second, 10 * time.Second, time.Minute, 10 * time.Minute, time.Hour, 6 * time.Hour, 24 * time.Hour, 7 * 24 * time.Hour,
	}
	for _, d := range tickDurations {
		if d.Seconds() <= maxSeconds {
			p.XTicks = append(p.XTicks, tick{math.Round(getPosition(d.Seconds()) * plotWidth), messages.FormatDuration(d)})
		}
	}
	return p
}
