package table

import (
	"cmp"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

func listTestFields() []Field[string] {
	return []Field[string]{
		{Letter: 'n', Names: "NameUpper", Title: "UPPER", Width: -4, Format: strings.ToUpper},
		{Letter: 'j', Names: "Name", Title: "NAME", Width: 5, Format: func(row string) string { return row }},
	}
}

func renderTable(format string, parse func(string, []Field[string]) ([]Column[string], error)) string {
	var output strings.Builder
	columns, err := parse(format, listTestFields())
	if err := cmp.Or(err, PrintRows(&output, columns, []string{"é", "abcdefg"}, true)); err != nil {
		return err.Error()
	}
	return output.String()
}

func TestPercentFormat(t *testing.T) {
	for format, expected := range map[string]string{
		"<%j|%n>":  "<NAME|UPPER>\n<é|É>\n<abcdefg|ABCDEFG>\n",
		"%.3j %3j": "NAM NAM\n  é é  \nabc abc\n",
		"%#j|":     "NAME   |\né      |\nabcdefg|\n",
		"%all":     "UPPER|NAME\nÉ|é\nABCDEFG|abcdefg\n",
		"%5z":      "invalid or unsupported format specification %5z",
		"%99999j":  `field width "99999" is not a number of at most 10000`,
	} {
		testutil.AssertEqual(t, format, renderTable(format, ParsePercentFormat), expected)
	}
}

func TestLongFormat(t *testing.T) {
	for format, expected := range map[string]string{
		"name:.5|,NameUpper:": " NAME|UPPER\n    é|É\nabcde|ABCDEFG\n",
		"name":                "NAME                \né                   \nabcdefg             \n",
		"name,":               `invalid field "": it is unknown or unsupported`,
	} {
		testutil.AssertEqual(t, format, renderTable(format, ParseLongFormat), expected)
	}
}

func TestAccountingFormat(t *testing.T) {
	columns := testutil.Must(ParseAccountingFormat([]string{"NAME", "nameu", "name%-8"}, listTestFields()))
	for style, expected := range map[AccountingStyle]string{
		{HasHeader: true}:                         " NAME UPPE NAME     \n----- ---- -------- \nabcd+ ABC+ abcdefg  \n",
		{HasHeader: true, Delimiter: "|"}:         "NAME|UPPER|NAME\nabcdefg|ABCDEFG|abcdefg\n",
		{Delimiter: ",", HasFinalDelimiter: true}: "abcdefg,ABCDEFG,abcdefg,\n",
	} {
		var output strings.Builder
		testutil.RequireNoError(t, PrintAccounting(&output, columns, []string{"abcdefg"}, style))
		testutil.AssertEqual(t, "output", output.String(), expected)
	}
}

func TestSortComparesNumbers(t *testing.T) {
	rows := []string{"n9", "N10", "n10", "m"}
	testutil.RequireNoError(t, SortRows(rows, "n,-j", listTestFields()))
	testutil.AssertEqual(t, "order", strings.Join(rows, " "), "m n9 n10 N10")
}

func FuzzFormatPrintsOutputOrError(f *testing.F) {
	f.Add("%.3j %#n")
	f.Add("name:.5|,nameu")
	f.Fuzz(func(t *testing.T, format string) {
		if renderTable(format, ParsePercentFormat) == "" || renderTable(format, ParseLongFormat) == "" {
			t.Errorf("format %q produces neither output nor an error", format)
		}
	})
}
