//go:build linux

package keeper

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// outputFiles are the files of a job's --output and --error. Either may be nil.
type outputFiles struct{ outputFile, errorFile *os.File }

// getStderrFile returns the file that receives standard error, or nil if the keeper reads it.
func (f outputFiles) getStderrFile() *os.File { return cmp.Or(f.errorFile, f.outputFile) }

func (f outputFiles) closeFiles() {
	for _, file := range []*os.File{f.outputFile, f.errorFile} {
		if file != nil {
			file.Close()
		}
	}
}

// openOutput chooses the task's standard descriptors.
func (p *taskPreparation) openOutput() (err error) {
	if p.isIdle() {
		return nil
	}
	if p.process.ErrorPath != "" {
		p.errorFile, err = p.openOutputFile("--error", p.process.ErrorPath, "standard error")
		if err != nil {
			return err
		}
	}
	if p.process.OutputPath != "" {
		p.outputFile, err = p.openOutputFile("--output", p.process.OutputPath, "the output")
		if err != nil {
			return err
		}
		p.files = []uintptr{p.keeper.pipes.devNullFD, p.outputFile.Fd(), p.getStderrFile().Fd()}
		return nil
	}
	p.streams, err = p.keeper.pipes.openStreams(p.startCommand.Container.ID)
	if err != nil {
		return newNodeError("cannot create the output pipes: %w", err)
	}
	p.files = []uintptr{p.keeper.pipes.devNullFD, uintptr(p.streams[0].writeFD), uintptr(p.streams[1].writeFD)}
	if p.errorFile != nil {
		p.files[2] = p.errorFile.Fd()
	}
	return nil
}

// openOutputFile opens the path pattern, which is the value of flag. content describes what the file receives.
func (p *taskPreparation) openOutputFile(flag, pattern, content string) (file *os.File, err error) {
	c := &p.startCommand.Container
	path, err := p.resolveFlagPath(flag, strings.NewReplacer(
		"{app}", c.ID.App.String(), "{task}", strconv.Itoa(int(c.Task)),
		"{attempt}", strconv.Itoa(int(c.Attempt)), "{node}", string(p.settings.Node),
	).Replace(pattern))
	if err != nil {
		return nil, err
	}
	err = runWithUmask(p.process.Umask, func() (err error) {
		file, err = openAppendFile(path)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%s cannot write to %s on node %s (%w); change %s",
			p.account.name, path, p.settings.Node, unwrapPathError(err), flag)
	}
	p.notices = append(p.notices, fmt.Sprintf("%s goes to %s on node %s", content, path, p.settings.Node))
	return file, nil
}
