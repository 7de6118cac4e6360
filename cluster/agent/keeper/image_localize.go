//go:build linux

package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heddle-scheduler/heddle/cluster/agent/keeper/image"
	"github.com/heddle-scheduler/heddle/messages"
)

const (
	// imageStatusInterval is the minimum interval between the progress reports of a container.
	imageStatusInterval = time.Second
	// outageRetryDelay precedes another attempt after the image store has given up on an unavailable registry.
	outageRetryDelay = 15 * time.Second
)

// imageWait is the state of a container that waits for its image. keeper.mu guards its variable fields.
type imageWait struct {
	container   *container
	startHelper image.StartHelperFunc
	// pinnedDigests receives the job's digest once.
	pinnedDigests  chan messages.ImageDigest
	resolvedDigest messages.ImageDigest
	// getProgress is nil until the image store first waits. outageErr is set between two attempts.
	getProgress func() image.Progress
	outageErr   error
	statusTimer *time.Timer
	isFinished  bool
}

func (k *keeper) beginImageWait(c *container) *imageWait {
	w := &imageWait{container: c, startHelper: k.newHelperStarter(c), pinnedDigests: make(chan messages.ImageDigest, 1)}
	if c.imageDigest != "" {
		w.pinnedDigests <- c.imageDigest
	}
	w.statusTimer = time.AfterFunc(imageStatusInterval, k.wrapWithLock(func() { k.reportImageStatus(w) }))
	return w
}

func (k *keeper) setImageDigest(update messages.ContainerImageDigest) {
	c := k.containers[update.ID]
	if c == nil || c.task == nil || c.imageDigest != "" || update.Digest == "" {
		return
	}
	c.imageDigest = update.Digest
	if c.localization != nil && c.localization.imageWait != nil {
		c.localization.imageWait.pinnedDigests <- update.Digest
	}
}

// reportImageStatus queues the container's ImageStatus if it has changed, and schedules the next report.
func (k *keeper) reportImageStatus(w *imageWait) {
	c := w.container
	if w.isFinished || c.stage != stageLocalizing {
		return
	}
	var progress image.Progress
	if w.getProgress != nil {
		progress = w.getProgress()
	}
	status := messages.ImageStatus{Phase: messages.ImageResolving, ResolvedDigest: w.resolvedDigest}
	if c.imageDigest != "" {
		status = messages.ImageStatus{
			Phase: messages.ImageDownloading, CompletedBytes: progress.DownloadedBytes, TotalBytes: progress.TotalBytes,
		}
	}
	if status.TotalBytes > 0 && status.CompletedBytes >= status.TotalBytes {
		status.Phase = messages.ImageUnpacking
	}
	if err := cmp.Or(w.outageErr, progress.RetryCause); err != nil {
		status.RetryableError = messages.Abbreviate(messages.Printable(err.Error()))
	}
	if c.Status.Image == nil || *c.Status.Image != status {
		c.Status.Image = &status
		k.markContainerChanged(c)
	}
	w.statusTimer.Reset(imageStatusInterval)
}

func (k *keeper) finishImageWait(w *imageWait) {
	w.isFinished = true
	w.statusTimer.Stop()
	if c := w.container; c.Status.Image != nil {
		c.Status.Image = nil
		k.markContainerChanged(c)
	}
}

// acquireImage returns the image with the job's pinned digest; see messages.Image. It runs without keeper.mu.
func (k *keeper) acquireImage(ctx context.Context, t *task, l *localization, user *account) (*image.Image, error) {
	w := l.imageWait
	defer k.wrapWithLock(func() { k.finishImageWait(w) })()
	if t.settings.OCIRuntime == "" {
		return nil, newNodeError("the agent has found no OCI runtime")
	}
	store, err := k.imageCache.getCache(t.settings)
	if err != nil {
		return nil, fmt.Errorf("node %s cannot open its image cache: %w", t.settings.Node, err)
	}
	request := k.buildImageRequest(t, l, user)
	var digest messages.ImageDigest
	for {
		var acquiredImage *image.Image
		if digest == "" {
			digest, err = k.waitForPinnedDigest(ctx, w, store, request)
		}
		if digest != "" {
			acquiredImage, err = store.Acquire(ctx, request, image.Digest(digest))
		}
		if err == nil {
			return acquiredImage, nil
		}
		if image.CauseOf(err) != image.CauseUnavailable {
			return nil, fmt.Errorf("node %s cannot provide the %w", t.settings.Node, err)
		}
		k.waitAfterOutage(ctx, w, err)
	}
}

func (k *keeper) buildImageRequest(t *task, l *localization, user *account) image.Request {
	reference := string(t.process.Image.Reference)
	return image.Request{
		Reference: reference, Dir: "/", Job: t.startCommand.Container.ID.App.String(),
		Account: image.Account{
			User: t.process.User, UID: user.uid, GID: user.gid, Credential: user.credential,
			Env: buildPullEnvironment(user.env, t.process.Env), RunAsOwner: user.impersonate,
			OpenPath: openUserPathForReading, StartHelper: l.imageWait.startHelper,
		},
		OnWait: func(getProgress func() image.Progress) {
			l.progress.Store(&localizationProgress{"the image " + reference, func() string { return getProgress().Description }})
			k.mu.Lock()
			defer k.mu.Unlock()
			l.imageWait.getProgress = getProgress
		},
	}
}

// buildPullEnvironment returns the variables that select credentials and their helpers. The job's HOME and PATH usually
// refer to the image's files, so HOME is the account's, and PATH also contains the account's directories.
func buildPullEnvironment(accountEnv, jobEnv environment) environment {
	searchPath := accountEnv.getVariable("PATH")
	if jobPath := jobEnv.getVariable("PATH"); jobPath != "" {
		searchPath = jobPath + ":" + searchPath
	}
	return slices.Concat(accountEnv, jobEnv, environment{"HOME=" + accountEnv.getVariable("HOME"), "PATH=" + searchPath})
}

// waitForPinnedDigest resolves and reports the reference until the job's digest has arrived.
func (k *keeper) waitForPinnedDigest(
	ctx context.Context, w *imageWait, store *image.Store, request image.Request,
) (messages.ImageDigest, error) {
	if len(w.pinnedDigests) > 0 {
		return <-w.pinnedDigests, nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		digest, err := store.Resolve(ctx, request)
		if err != nil {
			cancel(err)
			return
		}
		k.mu.Lock()
		defer k.mu.Unlock()
		w.resolvedDigest = messages.ImageDigest(digest)
		k.reportImageStatus(w)
		k.flushStatuses()
	}()
	select {
	case digest := <-w.pinnedDigests:
		return digest, nil
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

// waitAfterOutage reports err as retryable until the next attempt is due, or ctx is done.
func (k *keeper) waitAfterOutage(ctx context.Context, w *imageWait, err error) {
	delay := outageRetryDelay
	if failure, isImageError := errors.AsType[*image.Error](err); isImageError {
		delay = max(delay, failure.RetryAfter)
	}
	k.wrapWithLock(func() { w.outageErr = err })()
	select {
	case <-ctx.Done():
	case <-time.After(delay):
	}
	k.wrapWithLock(func() { w.outageErr = nil })()
}
