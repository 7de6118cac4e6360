//go:build linux

package keeper

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/attach"
	"github.com/heddle-scheduler/heddle/messages"
)

// reservedPrefix begins the names of the task's variables that a step cannot override.
const reservedPrefix = "HEDDLE_"

// stepDefaults are the resolved settings of a task, which its steps inherit.
type stepDefaults struct {
	account *account
	dir     string
	env     environment
}

// rankPreparation resolves the directory, descriptors, environment and executable of one rank. It runs with the task's
// privileges.
type rankPreparation struct {
	taskPreparation
	rank    *rank
	request *messages.StartStep
	// inheritedFiles are the entries of files that the keeper closes after the fork.
	inheritedFiles []*os.File
	err            error
}

// prepareRanks returns one preparation for each rank of s. A preparation that failed has err set.
func (k *keeper) prepareRanks(s *step) []*rankPreparation {
	defaults := &s.task.stepDefaults
	preparations := make([]*rankPreparation, len(s.ranks))
	for index, r := range s.ranks {
		p := &rankPreparation{rank: r, request: s.request}
		p.taskPreparation = taskPreparation{task: s.task, keeper: k, account: defaults.account, dir: defaults.dir}
		p.err = defaults.account.impersonate(p.prepareRank)
		preparations[index] = p
	}
	return preparations
}

// prepareRank runs the phases of the preparation.
func (p *rankPreparation) prepareRank() error {
	phases := []func() error{
		p.chooseRankDirectory, p.openRankStreams, p.buildRankEnvironment, p.joinStep, p.findRankExecutable,
	}
	for _, phase := range phases {
		if err := phase(); err != nil {
			return err
		}
	}
	return nil
}

// inheritFile passes file to the rank as its next descriptor. The keeper closes file after the fork.
func (p *rankPreparation) inheritFile(file *os.File) {
	p.inheritedFiles = append(p.inheritedFiles, file)
	p.files = append(p.files, file.Fd())
}

func (p *rankPreparation) closeInheritedFiles() {
	for _, file := range p.inheritedFiles {
		file.Close()
	}
}

func (p *rankPreparation) chooseRankDirectory() error {
	if p.request.Dir != "" {
		p.dir = p.resolvePath(p.request.Dir)
	}
	if p.imageContainer != nil {
		return nil // The container's init process reports an inaccessible directory.
	}
	if err := checkDirectoryAccess(p.dir); err != nil {
		return fmt.Errorf("%s cannot access the step's working directory %s on node %s (%w)",
			p.account.name, p.dir, p.settings.Node, err)
	}
	return nil
}

// openRankStreams sets the descriptors 0, 1 and 2.
func (p *rankPreparation) openRankStreams() error {
	if p.request.Terminal != nil {
		return p.openTerminal()
	}
	if err := p.openRankStdin(); err != nil {
		return err
	}
	if err := p.openRankOutput(p.rank.spec.StdoutPath, false); err != nil {
		return err
	}
	return p.openRankOutput(p.rank.spec.StderrPath, true)
}

func (p *rankPreparation) openTerminal() (err error) {
	var terminalDirectory *os.File
	if p.imageContainer != nil {
		terminalDirectory = p.imageContainer.GetTerminalDirectory()
	}
	masterFD, slaveFD, err := attach.OpenTerminal(terminalDirectory, p.request.Terminal)
	if err != nil {
		return newNodeError("cannot open a pseudo-terminal: %w", err)
	}
	terminal := p.addRankStream(false)
	terminal.readFD, terminal.writeFD, terminal.isTerminal = masterFD, slaveFD, true
	p.files = slices.Repeat([]uintptr{uintptr(slaveFD)}, 3)
	err = p.keeper.pipes.watchStream(terminal)
	if err == nil && p.rank.spec.AttachStdin {
		p.rank.stdin, err = attach.NewTerminalInput(masterFD)
	}
	if err != nil {
		return newNodeError("cannot attach the pseudo-terminal: %w", err)
	}
	return nil
}

func (p *rankPreparation) openRankStdin() (err error) {
	switch spec := p.rank.spec; {
	case spec.AttachStdin:
		p.rank.stdin, err = attach.NewInput()
		if err != nil {
			return newNodeError("cannot create the pipe for stdin: %w", err)
		}
		p.files = append(p.files, p.rank.stdin.GetTaskDescriptor())
	case spec.StdinPath != "":
		path := p.resolvePath(spec.StdinPath)
		fd, err := openUserPath(path, unix.O_RDONLY)
		if err != nil {
			return fmt.Errorf("%s cannot read %s on node %s (%w)", p.account.name, path, p.settings.Node, err)
		}
		_ = unix.SetNonblock(fd, false) // SetNonblock cannot fail on an open descriptor.
		p.inheritFile(os.NewFile(uintptr(fd), path))
	default:
		p.files = append(p.files, p.keeper.pipes.devNullFD)
	}
	return nil
}

// openRankOutput appends the descriptor of the file at path or, if path is empty, of a pipe to the step's stream.
func (p *rankPreparation) openRankOutput(path string, isStderr bool) error {
	if path == "" {
		pipe := p.addRankStream(isStderr)
		if err := p.keeper.pipes.openPipe(pipe); err != nil {
			return newNodeError("cannot create the output pipes: %w", err)
		}
		p.files = append(p.files, uintptr(pipe.writeFD))
		return nil
	}
	path = p.resolvePath(path)
	err := runWithUmask(p.process.Umask, func() error {
		if _, err := os.Stat(filepath.Dir(path)); err != nil && p.request.RequiresOutputDirectory {
			return err
		}
		file, err := openAppendFile(path)
		if err != nil {
			return err
		}
		p.inheritFile(file)
		if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || !p.request.TruncateOutput {
			return err
		}
		return file.Truncate(0)
	})
	if err != nil {
		return fmt.Errorf("%s cannot write to %s on node %s (%w)",
			p.account.name, path, p.settings.Node, unwrapPathError(err))
	}
	return nil
}

// addRankStream returns a stream without descriptors, whose data goes to the step's output.
func (p *rankPreparation) addRankStream(isStderr bool) *stream {
	output, index := p.rank.step.output, p.rank.spec.Rank
	s := &stream{readFD: -1, writeFD: -1, sink: func(data []byte) { output.AppendRankOutput(index, isStderr, data) }}
	p.rank.streams = append(p.rank.streams, s)
	return s
}

func (p *rankPreparation) buildRankEnvironment() error {
	taskVariables := p.stepDefaults.env
	baseVariables := taskVariables
	if p.request.ReplaceEnv {
		baseVariables = p.account.env
	}
	gpuVariables, err := p.buildGPUVariables()
	if err != nil {
		return err
	}
	reservedVariables := slices.DeleteFunc(slices.Clone(taskVariables), func(entry string) bool {
		return !strings.HasPrefix(entry, reservedPrefix)
	})
	p.env = slices.Concat(baseVariables, p.request.Env, gpuVariables, p.rank.spec.Env, reservedVariables, environment{
		"PWD=" + p.dir,
		"HEDDLE_STEP=" + strconv.Itoa(int(p.request.Step.GetNumber())),
		"HEDDLE_STEP_RANK=" + strconv.Itoa(int(p.rank.spec.Rank)),
	})
	return nil
}

func (p *rankPreparation) findRankExecutable() error {
	p.env = p.env.deduplicateVariables()
	if p.process.Image != nil && slices.Equal(p.request.Command, []string{ImageCommand}) {
		return p.findImageCommand()
	}
	return p.findCommand(p.request.Command)
}
