package slurm

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"

	"github.com/heddle-scheduler/heddle/cluster/client"
	"github.com/heddle-scheduler/heddle/cluster/compat/slurm/launch/batch"
)

// maxLineBytes is the length at which an unfinished line is written, so that memory use is bounded.
const maxLineBytes = 64 << 10

// StdinSource is the standard input of this process.
type StdinSource interface {
	io.Reader
	// Commit removes the first byteCount bytes, which a task has read, from the input.
	Commit(byteCount int64) error
}

// stepStreams connects the standard streams of a step's tasks to those of srun, or to files.
type stepStreams struct {
	// stdin is nil if no task reads it.
	stdin io.Reader
	// writers contains the writers of stdout and stderr for each rank.
	writers [][2]*lineWriter
	files   map[string]*os.File
	// flushErr is the first error of flushRank.
	flushErr error
}

// isPerTaskPattern reports whether a file name pattern depends on the task or the node.
func isPerTaskPattern(pattern string) bool {
	return regexp.MustCompile(`%\d*[tnN]`).MatchString(pattern)
}

// openStreams opens the step's local files, and sets the stream options of ranks. As in Slurm, a file whose name
// depends on the task is opened on the node, and any other by srun.
func (s *step) openStreams(ranks []stepRank) (*stepStreams, error) {
	streams := &stepStreams{writers: make([][2]*lineWriter, len(ranks)), files: map[string]*os.File{}}
	outputPattern := getStreamPattern(s.request, "output")
	patterns := [2]string{outputPattern, cmp.Or(getStreamPattern(s.request, "error"), outputPattern)}
	for streamIndex, pattern := range patterns {
		selectedRank, isRankNumber := parseRankSelector(pattern, len(ranks))
		isOpenedOnNode := pattern != "" && isPerTaskPattern(pattern) && !s.settings.Has("label")
		for rankIndex := range ranks {
			rank := &ranks[rankIndex]
			writer := &lineWriter{
				output:     [2]io.Writer{s.call.stdout, s.call.stderr}[streamIndex],
				isBuffered: len(ranks) > 1 && !s.settings.Has("unbuffered") || s.settings.Has("label"),
			}
			if s.settings.Has("label") {
				writer.label = fmt.Sprintf("%*d: ", len(strconv.Itoa(len(ranks)-1)), rankIndex)
			}
			streams.writers[rankIndex][streamIndex] = writer
			path := rank.identity.ExpandPath(s.directory, pattern)
			var err error
			switch {
			case isRankNumber && selectedRank != rankIndex:
				writer.output = io.Discard
			case pattern == "" || pattern == "all" || isRankNumber:
			case isOpenedOnNode:
				*[2]*string{&rank.StdoutPath, &rank.StderrPath}[streamIndex] = path
			default:
				writer.output, err = streams.openOutputFile(path, s.isAppendMode)
			}
			if err != nil {
				return streams, err
			}
		}
	}
	return streams, s.openStdin(streams, ranks)
}

// parseRankSelector parses a value of --input, --output or --error that names one task.
func parseRankSelector(selectorText string, rankCount int) (rank int, isRankNumber bool) {
	rank, err := parseCount(selectorText)
	return rank, err == nil && rank < rankCount
}

func (s *step) openStdin(streams *stepStreams, ranks []stepRank) error {
	pattern := getStreamPattern(s.request, "input")
	selectedRank, isRankNumber := parseRankSelector(pattern, len(ranks))
	switch {
	case pattern == "" || pattern == "all" || isRankNumber:
		source, err := s.call.openStdin()
		if source == nil || err != nil {
			return err
		}
		streams.stdin = source
	case pattern == os.DevNull || isPerTaskPattern(pattern):
		for index := range ranks {
			ranks[index].StdinPath = ranks[index].identity.ExpandPath(s.directory, pattern)
		}
		return nil
	default:
		file, err := os.Open(ranks[0].identity.ExpandPath(s.directory, pattern))
		if err != nil {
			return err
		}
		streams.files[""] = file
		streams.stdin = file
	}
	for index := range ranks {
		ranks[index].AttachStdin = !isRankNumber || index == selectedRank
	}
	return nil
}

func (s *stepStreams) openOutputFile(path string, isAppendMode bool) (*os.File, error) {
	if s.files[path] == nil {
		file, err := batch.OpenOutputFile(path, isAppendMode)
		if err != nil {
			return nil, err
		}
		s.files[path] = file
	}
	return s.files[path], nil
}

func (s *stepStreams) writeOutput(output client.StepOutput) error {
	if output.IsStderr {
		return s.writers[output.Rank][1].writeData(output.Data)
	}
	return s.writers[output.Rank][0].writeData(output.Data)
}

func (s *stepStreams) flushRank(rank client.RankIndex) {
	for _, writer := range s.writers[rank] {
		s.flushErr = cmp.Or(s.flushErr, writer.flushLine())
	}
}

// commitStdin consumes the input that any task has read.
func (s *stepStreams) commitStdin(exits []client.RankExit) error {
	source, isProcessStdin := s.stdin.(StdinSource)
	if !isProcessStdin {
		return nil
	}
	var byteCount int64
	for _, exit := range exits {
		byteCount = max(byteCount, exit.StdinBytes)
	}
	return source.Commit(byteCount)
}

// closeFiles closes all files, and returns any write error that has not been reported.
func (s *stepStreams) closeFiles() error {
	err := s.flushErr
	for path, file := range s.files {
		err = errors.Join(err, file.Close())
		delete(s.files, path)
	}
	return err
}

// lineWriter writes one stream of one task. If it is buffered, it writes only whole lines, each after the label.
type lineWriter struct {
	output         io.Writer
	label          string
	isBuffered     bool
	unfinishedLine []byte
}

func (w *lineWriter) writeData(data []byte) error {
	if !w.isBuffered {
		_, err := w.output.Write(data)
		return err
	}
	data = append(w.unfinishedLine, data...)
	end := bytes.LastIndexByte(data, '\n') + 1
	if len(data)-end >= maxLineBytes {
		end = len(data)
	}
	w.unfinishedLine = bytes.Clone(data[end:])
	return w.writeLines(data[:end])
}

func (w *lineWriter) flushLine() error {
	line := w.unfinishedLine
	w.unfinishedLine = nil
	return w.writeLines(line)
}

func (w *lineWriter) writeLines(lines []byte) error {
	if len(lines) == 0 {
		return nil
	}
	if w.label != "" {
		var labelledLines []byte
		for line := range bytes.Lines(lines) {
			labelledLines = fmt.Appendf(labelledLines, "%s%s\n", w.label, bytes.TrimSuffix(line, []byte("\n")))
		}
		lines = labelledLines
	}
	_, err := w.output.Write(lines)
	return err
}
