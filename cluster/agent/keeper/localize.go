//go:build linux

package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/download"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image"
	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/uploadcache"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// firstNoticeDelay is the duration of a localization after which its progress is written to the task's log. The
	// interval between notices then doubles, up to maxNoticeInterval.
	firstNoticeDelay  = 2 * time.Second
	maxNoticeInterval = 10 * time.Minute
)

// localization is the work of providing a task's image and uploads on the node. Except for progress, it is guarded by keeper.mu.
type localization struct {
	cancel context.CancelFunc
	// startTime is the wall time of the start, and startedOnLeaseClock the same time as returned by lease.readClock.
	startTime                  messages.Time
	startedOnLeaseClock        time.Duration
	deadlineTimer, noticeTimer *time.Timer
	hasNotice                  bool
	progress                   atomic.Pointer[localizationProgress]
	// imageWait is nil unless the task has an image.
	imageWait *imageWait
	// localizedFiles is complete once the localization has succeeded.
	localizedFiles
}

// localizedFiles are the cache entries that a task holds.
type localizedFiles struct {
	image *image.Image
	// references has one element for each upload of the process.
	references []*uploadcache.Reference
}

// localizationProgress identifies the image or upload that a localization is waiting for.
type localizationProgress struct {
	// subject is a phrase such as `the upload "data"`.
	subject          string
	describeProgress func() string
}

func (t *task) needsLocalization() bool {
	return (len(t.process.Uploads) > 0 || t.process.Image != nil) && t.localization == nil
}

// isScript reports whether upload is the program that the task executes.
func (t *task) isScript(upload messages.Upload) bool {
	return t.process.IsScript && len(t.process.Command) > 0 && t.process.Command[0] == upload.Name
}

// beginLocalization acquires the image and the uploads of c in a new goroutine, which then returns c to launchQueue.
func (k *keeper) beginLocalization(c *container) {
	ctx, cancel := context.WithCancel(context.Background())
	l := &localization{cancel: cancel, startTime: getCurrentTime(), startedOnLeaseClock: k.lease.readClock()}
	c.stage, c.localization, c.StartTime = stageLocalizing, l, l.startTime
	k.scheduleLocalizationNotice(c, firstNoticeDelay)
	l.deadlineTimer = time.AfterFunc(c.timeLimit, k.wrapWithLock(func() { k.checkLocalizationDeadline(c) }))
	t := c.task
	if t.process.Image != nil {
		l.imageWait = k.beginImageWait(c)
	}
	go func() {
		files, err := k.acquireFiles(ctx, t, l)
		k.mu.Lock()
		defer k.mu.Unlock()
		k.finishLocalization(c, files, err)
	}()
}

// acquireFiles returns the entries that it has acquired, even if it fails. It runs without keeper.mu.
func (k *keeper) acquireFiles(ctx context.Context, t *task, l *localization) (files localizedFiles, err error) {
	user, err := k.accounts.getTaskAccount(t.process, t.settings)
	if err == nil && l.imageWait != nil {
		files.image, err = k.acquireImage(ctx, t, l, user)
	}
	if err == nil && len(t.process.Uploads) > 0 {
		files.references, err = k.acquireUploads(ctx, t, l, user)
	}
	return files, err
}

func (k *keeper) acquireUploads(
	ctx context.Context, t *task, l *localization, user *account,
) (references []*uploadcache.Reference, err error) {
	cache, err := k.uploadCache.getCache(t.settings)
	if err != nil {
		return nil, newNodeError("%w", err)
	}
	for _, upload := range t.process.Uploads {
		if t.isScript(upload) && upload.Format == messages.UploadFile {
			upload.Format = messages.UploadExecutable
		}
		request := k.buildUploadRequest(upload, t.process.User, user)
		request.OnWait = func(describeProgress func() string) {
			l.progress.Store(&localizationProgress{fmt.Sprintf("the upload %q", upload.Name), describeProgress})
		}
		request.OnWait(func() string { return "checking the cache" })
		reference, err := cache.Acquire(ctx, request)
		if err != nil {
			return references, describeUploadError(upload, t.settings.Node, err)
		}
		references = append(references, reference)
	}
	return references, nil
}

func (k *keeper) buildUploadRequest(upload messages.Upload, name messages.UserName, user *account) uploadcache.Request {
	return uploadcache.Request{
		Upload: upload, Owner: uploadcache.Owner{User: name, UID: user.uid, GID: user.gid},
		RunAsOwner: user.impersonate, OpenPath: openUserPathForReading,
		OpenArtifact: func(ctx context.Context, onRetry func(error)) io.ReadCloser {
			return download.NewReader(ctx, download.Request{
				Digest: upload.Digest, GetEndpoint: k.getEndpoint, OnRetry: onRetry,
			})
		},
	}
}

func openUserPathForReading(path string) (*os.File, error) {
	fd, err := openUserPath(path, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

// getEndpoint returns the servers and the credential that the latest agent has sent.
func (k *keeper) getEndpoint() download.Endpoint {
	k.mu.Lock()
	defer k.mu.Unlock()
	settings := k.settings
	return download.Endpoint{Servers: settings.Servers, CA: settings.CA, Node: settings.Node, NodeKey: settings.NodeKey}
}

func describeUploadError(upload messages.Upload, node messages.NodeName, err error) error {
	description := fmt.Errorf("cannot provide the upload %q on node %s: %w", upload.Name, node, err)
	if errors.Is(err, uploadcache.ErrStorage) || errors.Is(err, download.ErrCredentialRejected) {
		return newNodeError("%w", description)
	}
	return description
}

// finishLocalization queues c for its launch, or ends it with err. If c has already ended, it only releases files.
func (k *keeper) finishLocalization(c *container, files localizedFiles, err error) {
	if c.stage != stageLocalizing {
		files.releaseEntries()
		return
	}
	l := c.localization
	l.localizedFiles = files
	l.stopTimers()
	if err != nil {
		k.handleLaunchFailure(c, err)
		return
	}
	if l.hasNotice {
		elapsed := time.Duration(getCurrentTime() - l.startTime).Round(100 * time.Millisecond)
		subject := "the uploads are"
		if l.image != nil {
			subject = "the image is"
		}
		k.appendNotice(c.Status.ID, subject+" ready after "+elapsed.String())
	}
	c.stage = stageQueued
	k.launchQueue = append(k.launchQueue, c)
	k.wakeLaunchers(1)
}

func (k *keeper) scheduleLocalizationNotice(c *container, delay time.Duration) {
	c.localization.noticeTimer = time.AfterFunc(delay, k.wrapWithLock(func() {
		if c.stage != stageLocalizing {
			return
		}
		c.localization.hasNotice = true
		k.appendNotice(c.Status.ID, c.localization.describeWait())
		k.scheduleLocalizationNotice(c, min(2*delay, maxNoticeInterval))
	}))
}

func (l *localization) describeWait() string {
	progress := l.progress.Load()
	if progress == nil {
		return "waiting for the account lookup and the cache"
	}
	return fmt.Sprintf("waiting for %s (%s)", progress.subject, progress.describeProgress())
}

// getElapsedTime returns the part of the task's time limit that has been used since the start of l.
func (l *localization) getElapsedTime(nodeLease *lease) time.Duration {
	return nodeLease.readClock() - l.startedOnLeaseClock
}

// checkLocalizationDeadline ends c if its time limit has passed during its localization.
func (k *keeper) checkLocalizationDeadline(c *container) {
	k.enforceLease()
	if c.stage != stageLocalizing {
		return
	}
	l, timeout := c.localization, c.timeLimit
	if remainingTime := timeout - l.getElapsedTime(k.lease); remainingTime > 0 {
		// The lease clock does not advance while the lease is expired, so the minimum prevents a busy loop.
		l.deadlineTimer.Reset(max(remainingTime, terminationPollInterval))
		return
	}
	message := fmt.Sprintf("its --timeout of %s expired while it was %s",
		messages.FormatDuration(timeout), l.describeWait())
	k.endContainer(c, &messages.Result{
		Cause: messages.CauseTimeout, ExitCode: exitCodeCannotRun, StartTime: c.StartTime,
		Message: messages.Printable(message),
	})
	k.flushStatusesIfIdle()
}

func (l *localization) stopTimers() {
	l.noticeTimer.Stop()
	l.deadlineTimer.Stop()
}

// releaseLocalization cancels the localization of t, if there is one, and allows the eviction of its files.
func (t *task) releaseLocalization() {
	if l := t.localization; l != nil {
		l.cancel()
		l.stopTimers()
		l.releaseEntries()
	}
}

func (f localizedFiles) releaseEntries() {
	if f.image != nil {
		f.image.Release()
	}
	for _, reference := range f.references {
		reference.Release()
	}
}
