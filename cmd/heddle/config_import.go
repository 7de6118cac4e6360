package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	yarnconfig "github.com/heddle-scheduler/heddle/cluster/compat/yarn/config"
)

func newConfigImportCommand() *cobra.Command {
	var sitePath string
	var isStrict bool
	cmd := &cobra.Command{
		Use: "import FILE.xml", Short: "Convert YARN's fair-scheduler.xml or capacity-scheduler.xml; needs no cluster",
		Args:    validateArguments,
		Example: "  heddle config import capacity-scheduler.xml --yarn-site yarn-site.xml > heddle.yaml",
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := importFiles(cmd, args[0], sitePath)
			if err != nil {
				return err
			}
			for _, note := range result.Notes {
				printNoticef(cmd, "%s", note)
			}
			if droppedCount := result.CountDroppedSettings(); isStrict && droppedCount > 0 {
				return fmt.Errorf("--strict is set and %s would be dropped; change the file or omit --strict",
					formatCount(droppedCount, "setting"))
			}
			return printYAML(cmd, result, result.YAML)
		},
	}
	cmd.Flags().StringVar(&sitePath, "yarn-site", "",
		"the yarn-site.xml `FILE`, which sets task sizes, locality and preemption (default: YARN's defaults)")
	cmd.Flags().BoolVar(&isStrict, "strict", false, "fail if any setting is dropped")
	return cmd
}

func importFiles(cmd *cobra.Command, path, sitePath string) (*yarnconfig.Result, error) {
	file := yarnconfig.File{Name: "standard input", Reader: cmd.InOrStdin()}
	if path != "-" {
		openedFile, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer openedFile.Close()
		file = yarnconfig.File{Name: path, Reader: openedFile}
	}
	if sitePath == "" {
		return yarnconfig.Import(file, nil)
	}
	site, err := os.Open(sitePath)
	if err != nil {
		return nil, err
	}
	defer site.Close()
	return yarnconfig.Import(file, &yarnconfig.File{Name: sitePath, Reader: site})
}
