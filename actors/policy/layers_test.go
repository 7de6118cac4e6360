package policy

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heddle-scheduler/heddle/testkit/testutil"
)

// layerPrefixes lists the file name prefix of each layer, in dependency order. See the package comment.
var layerPrefixes = []string{
	"doc", "state_", "ordering", "placement_", "preemption", "strategies", "phase_", "engine", "query_",
}

// invalidationFunctions may be called only by the mutators of the state layer.
var invalidationFunctions = []string{
	"markAppDirty", "markNodeDirty", "markChanged", "markPartialNodesChanged", "invalidateFailedSearches",
	"recomputeTotals",
}

func getLayerIndex(fileName string) int {
	return slices.IndexFunc(layerPrefixes, func(prefix string) bool { return strings.HasPrefix(fileName, prefix) })
}

func TestLayersReferOnlyToEarlierLayers(t *testing.T) {
	fileSet := token.NewFileSet()
	var files []*ast.File
	for _, name := range testutil.Must(filepath.Glob("*.go")) {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		if getLayerIndex(name) < 0 {
			t.Errorf("file name %s has no layer prefix; start it with one of %v", name, layerPrefixes[1:])
		}
		files = append(files, testutil.Must(parser.ParseFile(fileSet, name, nil, parser.SkipObjectResolution)))
	}
	// Imports are not loaded, so type errors are expected. References within the package still resolve.
	info := types.Info{Uses: map[*ast.Ident]types.Object{}}
	checkedPackage, _ := (&types.Config{Error: func(error) {}}).Check("policy", fileSet, files, &info)
	referenceCount := 0
	for identifier, object := range info.Uses {
		if object.Pkg() != checkedPackage {
			continue
		}
		referenceCount++
		usePosition, declaration := fileSet.Position(identifier.Pos()), fileSet.Position(object.Pos())
		if getLayerIndex(declaration.Filename) > getLayerIndex(usePosition.Filename) {
			t.Errorf("%s refers to %s, which the later layer %s declares", usePosition, object.Name(), declaration.Filename)
		}
		if slices.Contains(invalidationFunctions, object.Name()) && !strings.HasPrefix(usePosition.Filename, "state_") {
			t.Errorf("%s calls %s; move the change into a mutator in a state_ file", usePosition, object.Name())
		}
	}
	if referenceCount == 0 {
		t.Error("the type checker resolved no reference")
	}
}
